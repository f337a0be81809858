"""The innermost loops of the fused engine, as explicit SIMD.

`Summands.factors` is called on symbols that emit LLVM instructions. Unlike a loop left to the
auto-vectoriser, this needs no licence to reorder arithmetic, and reads float16 and bfloat16.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from ..._core.terms import Summands, Terms, all_count_once, is_centre, is_flag, product

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_FLOATS = {"f4": ir.FloatType(), "f8": _DOUBLE, "f2": ir.HalfType()}

LANES = 8
ANY_STEP = -1  # a step between lanes that is known only at run time


class Operand(NamedTuple):
    name: str
    dtype: str  # NumPy's kind and size, as in "f4"; "B2" is bfloat16
    step: int  # elements from one lane to the next, or ANY_STEP


class Variant(NamedTuple):
    """All that a kernel is compiled for."""

    terms: Summands
    operands: tuple[Operand, ...]
    along_samples: bool  # whether the lanes are samples of one output, or each an output of its own


class Vector:
    """A SIMD value whose operators emit instructions."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _emit(self, instruction: str, other: "Vector | float", *predicate: str) -> "Vector":
        emit = getattr(self.builder, instruction)
        return Vector(self.builder, emit(*predicate, self.value, self._unwrap(other)))

    def _unwrap(self, x: "Vector | float") -> Any:
        return x.value if isinstance(x, Vector) else _splat(_DOUBLE, x)

    def __add__(self, other: "Vector") -> "Vector":
        return self._emit("fadd", other)

    def __sub__(self, other: "Vector") -> "Vector":
        return self._emit("fsub", other)

    def __mul__(self, other: "Vector") -> "Vector":
        return self._emit("fmul", other)

    def __and__(self, other: "Vector") -> "Vector":
        return self._emit("and_", other)

    def __or__(self, other: "Vector") -> "Vector":
        return self._emit("or_", other)

    def __invert__(self) -> "Vector":
        return Vector(self.builder, self.builder.not_(self.value))

    def __ge__(self, other: float) -> "Vector":
        return self._emit("fcmp_ordered", other, ">=")

    def __eq__(self, other: Any) -> Any:
        return self._emit("fcmp_ordered", other, "==")

    def __ne__(self, other: Any) -> Any:
        return self._emit("fcmp_unordered", other, "!=")

    def select(self, chosen: "Vector | float", other: "Vector | float") -> "Vector":
        value = self.builder.select(self.value, self._unwrap(chosen), self._unwrap(other))
        return Vector(self.builder, value)


def emit_strip(
    builder: Any,
    variant: Variant,
    corners: list[Any],
    down: list[Any],
    across: list[Any],
    start: list[Any],
    fetch: list[Any],
    counts: list[Any],
) -> None:
    """Add the terms of a strip of vectors, which runs down a block of samples by outputs.

    A term that is not summed is stored in the operand of its name.

    `corners`, `down` and `across` hold the block's address and strides for each operand, and last
    for the first of the sums. The strip begins at the (row, column) `start`, and meanwhile asks the
    cache for as many bytes, in memory order, from `fetch` on. `counts` are its vectors, the leading
    lanes that another strip has covered, and the bytes from one term's sums to the next's.
    """
    vectors, repeated, sum_stride = counts

    def locate(row: Any, column: Any) -> list[Any]:
        return [
            builder.add(corner, builder.add(builder.mul(row, d), builder.mul(column, a)))
            for corner, d, a in zip(corners, down, across, strict=True)
        ]

    addresses, upcoming = locate(*start), locate(*fetch)
    lane_strides = down if variant.along_samples else across
    strides = [builder.mul(d, _INT64(LANES if variant.along_samples else 1)) for d in down]
    zeros = _splat(_DOUBLE, 0.0)

    def load(place: int, address: Any) -> Vector:
        operand = variant.operands[place]
        raw = _load(builder, operand, address, lane_strides[place])
        return Vector(builder, _widen(builder, operand, raw))

    names = [operand.name for operand in variant.operands]
    per_output = {k: load(i, addresses[i]) for i, k in enumerate(names) if is_centre(k)}
    totals = {k: cgutils.alloca_once_value(builder, zeros) for k in variant.terms.summed(names)}
    with cgutils.for_range(builder, vectors) as loop:
        sample, moved = dict(per_output), map(builder.mul, [loop.index] * len(names), strides)
        here = list(map(builder.add, addresses, moved))
        for place, name in enumerate(names):
            if name not in sample:
                _prefetch(builder, variant, place, upcoming[place], loop.index)
                sample[name] = load(place, here[place])
        for name, term in variant.terms.factors(sample, Vector.select):
            value = term[0].value
            if len(term) == 2:
                value = builder.fmul(value, term[1].value, flags=["contract"])
            if name in totals:
                total = builder.fadd(builder.load(totals[name]), value, flags=["contract"])
                builder.store(total, totals[name])
            else:
                place = names.index(name)
                _store(builder, variant.operands[place], value, here[place], lane_strides[place])

    lane = ir.Constant(ir.VectorType(_INT64, LANES), list(range(LANES)))
    is_new = builder.icmp_signed(">=", lane, _broadcast(builder, repeated))
    for place, name in enumerate(totals):
        total = builder.select(is_new, builder.load(totals[name]), zeros)
        while variant.along_samples and (half := total.type.count // 2):
            halves = [_shuffle(builder, total, range(i, i + half)) for i in (0, half)]
            total = builder.fadd(*halves)
        _add_to(builder, builder.add(addresses[-1], builder.mul(sum_stride, _INT64(place))), total)


def group_sums(terms: Terms, operands: Collection[str]) -> list[str]:
    """What `emit_scatter` stores for each group and output. Blanks round it up to whole vectors."""
    names = ["weight"] * all_count_once(operands, terms.omit_nan) + terms.summed(operands)
    return names + [""] * (-len(names) % 4)


def emit_scatter(
    builder: Any,
    variant: Variant,
    corners: list[Any],
    down: list[Any],
    across: list[Any],
    start: list[Any],
    limits: list[Any],
) -> None:
    """Add the terms of one vector of samples of one output, each to the sums of its group.

    The lists are as for `emit_strip`, but pivots and sums go down by group. `limits` are the bin
    for labels out of range, and the leading lanes that go to the bin after it, as covered already.
    """
    (row, column), (last, repeated) = start, limits
    names = [operand.name for operand in variant.operands]

    def locate(place: int, row: Any) -> Any:
        offset = builder.add(builder.mul(row, down[place]), builder.mul(column, across[place]))
        return builder.add(corners[place], offset)

    place, groups = names.index("groups"), []
    dtype = variant.operands[place].dtype
    for lane in range(LANES):
        address = locate(place, builder.add(row, _INT64(lane)))
        label = _read(builder, address, ir.IntType(8 * int(dtype[1])))
        label = (builder.sext if dtype[0] == "i" else builder.zext)(label, _INT64)
        groups.append(builder.select(builder.icmp_unsigned("<", label, last), label, last))

    sample = {}
    for place, operand in enumerate(variant.operands):
        if is_centre(operand.name):
            raw = _gather(builder, [locate(place, group) for group in groups], _DOUBLE)
        else:
            _prefetch(builder, variant, place, locate(place, row), _INT64(32))
            raw = _load(builder, operand, locate(place, row), down[place])
        sample[operand.name] = Vector(builder, _widen(builder, operand, raw))

    terms = {"weight": _splat(_DOUBLE, 1.0), "": _splat(_DOUBLE, 0.0)}
    terms |= {k: product(term).value for k, term in variant.terms.factors(sample, Vector.select)}
    assert isinstance(variant.terms, Terms)
    stored = [terms[name] for name in group_sums(variant.terms, names)]
    for first in range(0, len(stored), 4):
        a, b, c, d = stored[first : first + 4]
        pairs = [_shuffle(builder, x, range(2 * LANES), y) for x, y in ((a, b), (c, d))]
        for lane, group in enumerate(groups):
            is_new = builder.icmp_signed(">=", _INT64(lane), repeated)
            sums = locate(-1, builder.select(is_new, group, builder.add(last, _INT64(1))))
            transposed = _shuffle(builder, pairs[0], range(lane, 4 * LANES, LANES), pairs[1])
            _add_to(builder, builder.add(sums, _INT64(8 * first)), transposed)


def _add_to(builder: Any, address: Any, vector: Any) -> None:
    pointer = builder.inttoptr(address, vector.type.as_pointer())
    builder.store(builder.fadd(builder.load(pointer, align=1), vector), pointer, align=1)


def _read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _gather(builder: Any, addresses: list[Any], element: Any) -> Any:
    vector = ir.Constant(ir.VectorType(element, LANES), ir.Undefined)
    for lane, address in enumerate(addresses):
        vector = builder.insert_element(vector, _read(builder, address, element), _INT32(lane))
    return vector


def _load(builder: Any, operand: Operand, address: Any, lane_stride: Any) -> Any:
    element = _FLOATS.get(operand.dtype) or ir.IntType(8 * int(operand.dtype[1]))
    if operand.step == 0:
        return _broadcast(builder, _read(builder, address, element))
    if operand.step == ANY_STEP:
        offsets = [builder.mul(lane_stride, _INT64(lane)) for lane in range(LANES)]
        return _gather(builder, [builder.add(address, offset) for offset in offsets], element)
    span = (LANES - 1) * operand.step + 1
    covering = _read(builder, address, ir.VectorType(element, span))
    return _shuffle(builder, covering, range(0, span, operand.step))


def _widen(builder: Any, operand: Operand, raw: Any) -> Any:
    """As booleans for a flag, else as float64."""
    kind = operand.dtype[0]
    doubles = ir.VectorType(_DOUBLE, LANES)
    if kind == "b":
        flags = builder.icmp_unsigned("!=", raw, _splat(raw.type.element, 0))
        return flags if is_flag(operand.name) else builder.uitofp(flags, doubles)
    if kind in "iu":
        return (builder.sitofp if kind == "i" else builder.uitofp)(raw, doubles)
    if kind == "B":  # the upper half of a float32
        bits = builder.shl(builder.zext(raw, ir.VectorType(_INT32, LANES)), _splat(_INT32, 16))
        raw = builder.bitcast(bits, ir.VectorType(ir.FloatType(), LANES))
    return builder.fpext(raw, doubles)


def _store(builder: Any, operand: Operand, value: Any, address: Any, lane_stride: Any) -> None:
    """Doubles, rounded to the operand's float."""
    if operand.dtype != "f8":
        value = builder.fptrunc(value, ir.VectorType(ir.FloatType(), LANES))
    if operand.dtype == "f2":
        value = builder.fptrunc(value, ir.VectorType(ir.HalfType(), LANES))
    if operand.dtype == "B2":  # the upper half of a float32, with ties to even
        bits = builder.bitcast(value, ir.VectorType(_INT32, LANES))
        is_odd = builder.and_(builder.lshr(bits, _splat(_INT32, 16)), _splat(_INT32, 1))
        rounded = builder.add(builder.add(bits, is_odd), _splat(_INT32, 0x7FFF))
        bits = builder.select(builder.fcmp_unordered("uno", value, value), bits, rounded)
        halves = builder.lshr(bits, _splat(_INT32, 16))
        value = builder.trunc(halves, ir.VectorType(ir.IntType(16), LANES))
    parts = [value] if operand.step == 1 else [_shuffle(builder, value, [k]) for k in range(LANES)]
    for lane, part in enumerate(parts):
        at = builder.add(address, builder.mul(lane_stride, _INT64(lane)))
        builder.store(part, builder.inttoptr(at, part.type.as_pointer()), align=1)


def _prefetch(builder: Any, variant: Variant, place: int, start: Any, vector: Any) -> None:
    operand = variant.operands[place]
    if operand.step <= 0:
        return
    address = builder.add(start, builder.mul(vector, _INT64(LANES * int(operand.dtype[1]))))
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    prefetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    to_read, as_data = _INT32(0), _INT32(1)
    cache = _INT32(2 if variant.along_samples else 3)  # the second or the first
    builder.call(prefetch, [builder.inttoptr(address, cgutils.voidptr_t), to_read, cache, as_data])


def _splat(element: Any, value: float) -> Any:
    return ir.Constant(ir.VectorType(element, LANES), [value] * LANES)


def _shuffle(builder: Any, vector: Any, picks: Any, second: Any = None) -> Any:
    indices = ir.Constant(ir.VectorType(_INT32, len(picks)), list(picks))
    return builder.shuffle_vector(vector, vector if second is None else second, indices)


def _broadcast(builder: Any, scalar: Any) -> Any:
    single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return _shuffle(builder, builder.insert_element(single, scalar, _INT32(0)), [0] * LANES)
