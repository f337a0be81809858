"""The one CUDA kernel: each thread adds up some expressions over its share of one output's samples.

Threads share nothing, and each stores its own sums. Sizes, strides and constants are arguments, so
that a kernel serves every call with the same expressions and pattern of axes.
"""

import math
import string
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._types import Array, Axes, Shape
from ..expression import Constant, Expression, Formula, View, in_order
from ..tiling import axis_runs, strides_of

NAME = "sumsq"
# Expressions are repeated between kernels, and must round alike in all of them.
OPTIONS = ("--fmad=false",)
BUFFERS = 32

READS = {  # by dtype, the C expression for the element at an address
    "bool": "*(const unsigned char*)({}) != 0",
    "int8": "*(const signed char*)({})",
    "uint8": "*(const unsigned char*)({})",
    "int16": "*(const short*)({})",
    "uint16": "*(const unsigned short*)({})",
    "int32": "*(const int*)({})",
    "uint32": "*(const unsigned*)({})",
    "int64": "*(const long long*)({})",
    "uint64": "*(const unsigned long long*)({})",
    "float16": "from_half(*(const unsigned short*)({}))",
    "bfloat16": "from_float(__uint_as_float((unsigned)*(const unsigned short*)({}) << 16))",
    "float32": "from_float(*(const float*)({}))",
    "float64": "*(const double*)({})",
}

_NOT_INFIX = {"?": "{0} ? {1} : {2}", "!": "!{0}", "=": "{0}"}

_TEMPLATE = string.Template(r"""
#ifdef __CUDA_ARCH__
// As PTX, which needs no header, and keeps the subnormals that CuPy's -ftz would flush.
__device__ inline double from_float(float x) {
    double y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y;
}
__device__ inline double from_half(unsigned short x) {
    double y; asm("cvt.f64.f16 %0, %1;" : "=d"(y) : "h"(x)); return y;
}
#endif

struct Buffers { char* at[$buffers]; };
struct Numbers { long long n[$numbers]; };

extern "C" __global__ void $name(const Buffers buffers, const Numbers numbers) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= $threads) return;
    long long rest = thread, share = 0;
    $locate
    $per_output
    $sums
    // This thread has the samples share, share + shares, and so on: its neighbours read beside it.
    long long left = ($samples - share + $shares - 1) / $shares;
    while (left > 0) {
        const int run = left < 128 ? left : 128;  // short sums keep the rounding error small
        $parts
        #pragma unroll $unroll
        for (int step = 0; step < run; ++step) {
            $per_sample
        }
        $collect
        left -= run;
    }
    $stores
}
""")


class Launch(NamedTuple):
    source: str
    threads: int
    numbers: Array  # one NumPy record, which is passed by value


class Space(NamedTuple):
    """What a kernel runs over. Threads are numbered like the sums that they store."""

    shape: Shape
    axes: Axes  # of the samples
    order: Axes  # of all axes, from the outermost in memory
    shares: int  # threads for each output


def write(
    space: Space, terms: list[Expression], targets: list[View], skip: Expression | None
) -> Launch:
    """A kernel that stores each term's sums in its target, except for outputs that it may `skip`.

    A thread's place in a target is its number times that target's last stride.
    """
    numbers: list[int] = []

    def number(value: int) -> str:
        numbers.append(value)
        return f"numbers.n[{len(numbers) - 1}]"

    expressions = in_order(terms if skip is None else [skip, *terms])
    views = [x for x in expressions if isinstance(x, View)]
    order = tuple(axis for axis in space.order if space.shape[axis] > 1)
    runs = axis_runs(space.shape, order, [space.axes], views)
    lengths = {run[-1]: math.prod(space.shape[axis] for axis in run) for run in runs}
    samples = [axis for axis in lengths if axis in space.axes]
    index = {axis: f"i{place}" for place, axis in enumerate(lengths)}
    length = {axis: number(n) for axis, n in lengths.items()}
    shares = number(space.shares)

    locate = []
    for axis in reversed(lengths):
        if axis not in samples:
            locate += [f"const long long {index[axis]} = rest % {length[axis]};"]
            locate += [f"rest /= {length[axis]};"]
        elif axis == samples[-1]:
            locate += [f"share = rest % {shares};", f"rest /= {shares};"]

    # The sample's index along each axis advances like an odometer, which spares a division.
    locate.append("rest = share;")
    advance, stride = [], space.shares
    for axis, outer in zip(samples[:0:-1], samples[-2::-1], strict=True):
        i, n = index[axis], length[axis]
        locate += [f"long long {i} = rest % {n};", f"rest /= {n};"]
        stride, digit = divmod(stride, lengths[axis])
        advance += [f"{i} += {number(digit)};", f"if ({i} >= {n}) {i} -= {n}, ++{index[outer]};"]
    if samples:
        locate.append(f"long long {index[samples[0]]} = rest;")
        advance.append(f"{index[samples[0]]} += {number(stride)};")

    names: dict[int, str] = {}
    varying: set[int] = set()
    per_output: list[str] = []
    per_sample: list[str] = []
    for x in expressions:
        if isinstance(x, View):
            strides = {axis: s for axis in lengths if (s := strides_of(x)[axis])}
            steps = "".join(f" + {index[axis]} * {number(s)}" for axis, s in strides.items())
            value = READS[x.dtype].format(_address(x, number) + steps)
            varies = any(axis in samples for axis in strides)
        elif isinstance(x, Formula):
            template = _NOT_INFIX.get(x.operation, f"{{0}} {x.operation} {{1}}")
            value = template.format(*(names[id(operand)] for operand in x.operands))
            varies = any(id(operand) in varying for operand in x.operands)
        else:
            assert isinstance(x, Constant)
            bits = int(np.float64(x.value).view(np.int64))
            value, varies = f"__longlong_as_double({number(bits)})", False
        names[id(x)] = name = f"v{len(names)}"
        varying |= {id(x)} if varies else set()
        (per_sample if varies else per_output).append(
            f"const {'bool' if x.is_flag else 'double'} {name} = {value};"
        )
        if x is skip:
            per_output.append(f"if ({name}) return;")

    each = range(len(terms))
    per_sample += [f"part{k} += {names[id(term)]};" for k, term in enumerate(terms)]
    stores = [
        f"*(double*)({_address(x, number)} + thread * {x.strides[-1]}) = sum{k};"
        for k, x in enumerate(targets)
    ]
    count = math.prod(lengths[axis] for axis in samples)
    threads = math.prod(lengths.values()) // count * space.shares
    source = _TEMPLATE.substitute(
        name=NAME,
        buffers=BUFFERS,
        unroll=4 if len(terms) <= 4 else 8,  # the quickest on an H100
        threads=number(threads),
        samples=number(count),
        shares=shares,
        locate=_lines(locate, 1),
        per_output=_lines(per_output, 1),
        sums=_lines([f"double sum{k} = 0;" for k in each], 1),
        parts=_lines([f"double part{k} = 0;" for k in each], 2),
        per_sample=_lines(per_sample + advance, 3),
        collect=_lines([f"sum{k} += part{k};" for k in each], 2),
        stores=_lines(stores, 1),
        numbers=len(numbers),
    )
    return Launch(source, threads, record(numbers))


def record(numbers: list[int]) -> Array:
    """Integers as one NumPy element, which CuPy passes to a kernel as a struct."""
    return np.array(numbers, np.int64).view(f"V{8 * len(numbers)}")


def _address(x: View, number: Callable[[int], str]) -> str:
    return f"buffers.at[{x.buffer}] + {number(x.offset)}"


def _lines(lines: list[str], depth: int) -> str:
    return ("\n" + "    " * depth).join(lines)
