"""A kernel as CUDA C. A thread takes one share of one output through all its rounds.

Threads have nothing in common: there are no atomics, no barriers and no shared memory.
"""

import itertools
import string
import struct
from typing import Any

from ..._base.types import Axes
from ..expression import Expression, lower
from ..kernel import A_FEW, ALL, LAST_ROUND, Kernel
from ..places import Place, Product, length

NAME = "sumsq"
OPTIONS = ("--fmad=false",)  # compensated sums need each operation rounded as it is written

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_READS = {  # by dtype, the value at an address
    "bool": "*(const unsigned char*)({}) != 0",
    **{f"int{bits}": f"*(const signed {kind}*)({{}})" for bits, kind in _INTEGERS.items()},
    **{f"uint{bits}": f"*(const unsigned {kind}*)({{}})" for bits, kind in _INTEGERS.items()},
    "float16": "from_half(*(const unsigned short*)({}))",
    "bfloat16": "from_float(__uint_as_float((unsigned)*(const unsigned short*)({}) << 16))",
    "float32": "from_float(*(const float*)({}))",
    "float64": "*(const double*)({})",
}
_WRITES = {
    "float16": "*(unsigned short*)({}) = to_half({});",
    "bfloat16": "*(unsigned short*)({}) = to_bfloat16({});",
    "float32": "*(float*)({}) = to_float({});",
    "float64": "*(double*)({}) = {};",
}
_NOT_INFIX = {
    "where": "{} ? {} : {}",
    "~": "!{}",
    "neg": "-{}",
    "abs": "fabs({})",
    "sqrt": "sqrt({})",
}

_TEMPLATE = string.Template(r"""
#ifdef __CUDA_ARCH__
// As PTX, which needs no header, and keeps the subnormals that CuPy's -ftz would flush.
__device__ inline double from_float(float x) {
    double y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y;
}
__device__ inline double from_half(unsigned short x) {
    double y; asm("cvt.f64.f16 %0, %1;" : "=d"(y) : "h"(x)); return y;
}
__device__ inline float to_float(double x) {
    float y; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); return y;
}
__device__ inline unsigned short to_half(double x) {
    unsigned short y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(to_float(x))); return y;
}
#endif
__device__ inline unsigned short to_bfloat16(double x) {  // with ties to even
    const unsigned bits = __float_as_uint(to_float(x));
    return (x != x ? bits : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

struct Words { long long at[$words]; };

extern "C" __global__ void $name(const Words words) {
    long long rest = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long shares = words.at[0], threads = words.at[1];
    if (rest >= threads) return;
    $locate
    // This thread has the samples share, share + shares, and so on: its neighbours read beside it.
    const long long own = ($samples - share + shares - 1) / shares;
    $start
    for (int round = $first_round; ; ++round) {
        const long long size = round >= $all ? own : round < $a_few ? 1 : own < 16 ? own : 16;
        $prepare
        for (long long left = size; left > 0; left -= 128) {
            const int run = left < 128 ? left : 128;  // short sums keep the rounding error small
            $parts
            #pragma unroll $unroll
            for (int step = 0; step < run; ++step) {
                $per_sample
            }
            $collect
        }
        $check
        if (round >= $all && ($is_settled || round == $last_round)) {
            $finish
            return;
        }
        $recentre
    }
}
""")


def write(kernel: Kernel) -> str:
    """The kernel's own word is the number of threads."""
    formulas, numbers = kernel.formulas, itertools.count()
    index = {run: f"i{k}" for k, run in enumerate(kernel.outputs + kernel.samples) if run}
    sums = {name: k for k, name in enumerate(formulas.terms)}
    centre = {name: f"centre{k}" for k, name in enumerate(formulas.start)}

    def address(place: Place, index: dict[Axes, str] = index) -> str:
        moves = [f"{i} * {_product(x)}" for run, i in index.items() if (x := place.stride(run))]
        return "(char*)" + " + ".join([*map(_product, place.origin), *moves])

    def evaluate(roots: list[Expression], known: dict[int, str]) -> tuple[list[str], list[str]]:
        """The lines that compute the roots, and the names of their values."""
        lines = []

        def value_of(x: Expression, *operands: str) -> str:
            if x.operation == "load":
                value = _READS[x.source.dtype].format(address(x.source))
            elif x.operation == "constant":
                value = _number(x.source)
            elif x.operation in ("centre", "sum"):
                value = centre[x.source] if x.operation == "centre" else f"sum{sums[x.source]}"
            elif operands:
                value = _NOT_INFIX.get(x.operation, f"{{}} {x.operation} {{}}").format(*operands)
            else:
                value = "size"
            name = f"v{next(numbers)}"
            lines.append(f"const {'bool' if x.is_flag else 'double'} {name} = {value};")
            return name

        return lines, lower(roots, known, value_of)

    def stores(pairs: Any, values: list[str], index: dict[Axes, str]) -> list[str]:
        found = zip(pairs, values, strict=True)
        return [_WRITES[x.dtype].format(address(x, index), value) for (x, _), value in found]

    # Neighbouring threads are neighbours in memory, unless a few outputs lie between two samples.
    lead = next((x for x in kernel.read if x.stride(kernel.samples[-1])), None)
    is_share_first = lead is not None and lead.step(kernel.samples[-1]) == 1
    digits = [(index[run], _product(length(run))) for run in reversed(kernel.outputs) if run]
    digits.insert(0 if is_share_first else len(digits), ("share", "shares"))
    locate = [f"const long long {i} = rest % {n}; rest /= {n};" for i, n in digits]

    # The sample's index along each run advances like an odometer, which spares a division.
    runs = [run for run in kernel.samples if run]
    locate, rewind, advance = [*locate, "rest = shares;"], ["rest = share;"], []
    for run, outer in zip(runs[:0:-1], runs[-2::-1], strict=True):
        i, n = index[run], _product(length(run))
        locate.append(f"const long long by_{i} = rest % {n}; rest /= {n};")
        rewind.append(f"long long {i} = rest % {n}; rest /= {n};")
        advance.append(f"{i} += by_{i}; if ({i} >= {n}) {i} -= {n}, ++{index[outer]};")
    for i in [index[run] for run in runs[:1]]:
        locate.append(f"const long long by_{i} = rest;")
        rewind.append(f"long long {i} = rest;")
        advance.append(f"{i} += by_{i};")

    prepare, names = evaluate(kernel.invariants, {})
    known = dict(zip(map(id, kernel.invariants), names, strict=True))
    per_sample, values = evaluate(kernel.per_sample, known)
    for k, term in enumerate(formulas.terms.values()):
        per_sample.append(f"part{k} += {' * '.join([values.pop(0) for _ in term])};")
    check, is_settled = evaluate([] if formulas.is_settled is None else [formulas.is_settled], {})
    finish, results = evaluate([x for _, x in kernel.stores], {})
    of_share = {run: index[run] for run in kernel.outputs if run} | {kernel.space.axes[:1]: "share"}
    recentre, moved = evaluate(list(formulas.recentred.values()), {})
    recentre += [
        f"{centre[name]} = {x};" for name, x in zip(formulas.recentred, moved, strict=True)
    ]
    return _TEMPLATE.substitute(
        name=NAME,
        words=len(kernel.space.words),
        samples=_product(length(*runs)),
        first_round=formulas.first_round,
        a_few=A_FEW,
        all=ALL,
        last_round=LAST_ROUND,
        unroll=4 if len(sums) <= 4 else 8,
        locate=_lines(locate, 1),
        start=_lines([f"double {centre[k]} = {_number(x)};" for k, x in formulas.start.items()], 1),
        prepare=_lines(rewind + prepare + [f"double sum{k} = 0;" for k in sums.values()], 2),
        parts=_lines([f"double part{k} = 0;" for k in sums.values()], 3),
        per_sample=_lines(per_sample + stores(kernel.maps, values, index) + advance, 4),
        collect=_lines([f"sum{k} += part{k};" for k in sums.values()], 3),
        check=_lines(check, 2),
        is_settled=is_settled[0] if is_settled else "true",
        finish=_lines(finish + stores(kernel.stores, results, of_share), 3),
        recentre=_lines(recentre, 2),
    )


def _product(x: Product) -> str:
    return f"({' * '.join([f'{x.factor}LL', *[f'words.at[{k}]' for k in x.words]])})"


def _number(x: float) -> str:
    return f"__longlong_as_double(0x{struct.pack('>d', x).hex()}ULL)"


def _lines(lines: list[str], depth: int) -> str:
    return ("\n" + "    " * depth).join(lines)
