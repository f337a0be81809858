"""Formulas for each output, evaluated by one Numba function that serves them all."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from ..expression import Constant, Expression, Formula, View, in_order
from .stages import Stage, compile_stage, floats_at

_WIDTH = 64  # outputs in a register
_WORTH_A_THREAD = 2**13  # outputs
_LOAD, _STORE, _STORE_32, _CHECK = -1, -2, -3, -4

_VECTOR = ir.VectorType(ir.DoubleType(), 8)
_ZEROS = ir.Constant(_VECTOR, None)


def _comparison(operation: str) -> Any:
    compare = "fcmp_unordered" if operation == "!=" else "fcmp_ordered"
    return lambda emit, a, b, c: emit.uitofp(getattr(emit, compare)(operation, a, b), _VECTOR)


_OPERATIONS = {"=": lambda emit, a, b, c: a} | {
    **{name: _comparison(name) for name in ("<", "<=", "==", "!=")},
    "+": lambda emit, a, b, c: emit.fadd(a, b),
    "-": lambda emit, a, b, c: emit.fsub(a, b),
    "*": lambda emit, a, b, c: emit.fmul(a, b),
    "/": lambda emit, a, b, c: emit.fdiv(a, b),
    "&": lambda emit, a, b, c: emit.fmul(a, b),  # flags are 0 and 1
    "|": lambda emit, a, b, c: _comparison("!=")(emit, emit.fadd(a, b), _ZEROS, c),
    "!": lambda emit, a, b, c: _comparison("==")(emit, a, _ZEROS, c),
    "?": lambda emit, a, b, c: emit.select(emit.fcmp_ordered("!=", a, _ZEROS), b, c),
}
_CODES = {name: code for code, name in enumerate(_OPERATIONS)}
_COPY = _CODES["="]

# A code and its own register; then three registers to read, or a buffer, an offset and a stride.
Row = tuple[int, ...]


def assemble(
    stores: list[tuple[Expression, View]], checks: list[Expression], outputs: int
) -> Stage:
    """A stage that stops the program where a check fails.

    Views have at most one axis longer than 1. They are of float64, or contiguous float32 targets.
    """
    assert all(to.dtype == float or to.strides == (4,) for _, to in stores)
    roots = [(_CHECK, x, (0, 0, 0)) for x in checks]
    roots += [(_STORE if to.dtype == float else _STORE_32, x, _place(to)) for x, to in stores]
    constants = [x.value for x in in_order([x for _, x, _ in roots]) if isinstance(x, Constant)]
    numbers: dict[Any, int] = {value: k for k, value in enumerate(dict.fromkeys(constants))}
    constants, rows = list(numbers), list[Row]()
    known: dict[int, int] = {}

    def number_of(x: Expression) -> int:
        """Equal expressions get one number, and are computed once."""
        if isinstance(x, Constant):
            return numbers[x.value]
        if id(x) not in known:
            if isinstance(x, Formula):
                row = (_CODES[x.operation], *([*map(number_of, x.operands)] * 3)[:3])
            else:
                assert isinstance(x, View)
                row = (_LOAD, *_place(x))
            if row not in numbers:
                numbers[row] = len(numbers)
                rows.append((row[0], numbers[row], *row[1:]))
            known[id(x)] = numbers[row]
        return known[id(x)]

    for code, x, place in roots:
        rows.append((code, number_of(x), *place))
    code_rows, registers = _in_few_registers(rows, len(constants))
    header = [outputs, registers, len(constants), len(rows)]
    bits = np.array(constants, float).view(np.int64)
    table = np.concatenate([header, bits, np.ravel(code_rows)])
    tasks = math.ceil(outputs / _WIDTH)
    return Stage(compile_stage(_evaluate), table, tasks, outputs // _WORTH_A_THREAD)


def _place(x: View) -> tuple[int, int, int]:
    return x.buffer, x.offset, sum([s for n, s in zip(x.shape, x.strides, strict=True) if n > 1])


def _in_few_registers(rows: list[Row], constants: int) -> tuple[list[Row], int]:
    """A register is reused once its value is dead, so that all stay in the first cache."""

    def reads(row: Row) -> Row:
        return row[2:] if row[0] >= 0 else () if row[0] == _LOAD else row[1:2]

    last_read = {value: at for at, row in enumerate(rows) for value in reads(row)}
    registers, free, count, renamed = {k: k for k in range(constants)}, list[int](), constants, []
    for at, row in enumerate(rows):
        free += [registers[v] for v in set(reads(row)) if last_read[v] == at and v >= constants]
        if row[1] not in registers:
            registers[row[1]], count = (free.pop(), count) if free else (count, count + 1)
        named = 5 if row[0] >= 0 else 2
        renamed.append((row[0], *[registers[value] for value in row[1:named]], *row[named:]))
    return renamed, count


@intrinsic  # type: ignore[untyped-decorator]
def _apply(context: Any, code: Any, target: Any, a: Any, b: Any, c: Any) -> Any:
    """One of `_OPERATIONS` on the `_WIDTH` doubles at each of some addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code, *addresses = arguments
        pointers = [builder.inttoptr(x, _VECTOR.as_pointer()) for x in addresses]
        switch = builder.switch(code, done := builder.append_basic_block())
        for number, operation in enumerate(_OPERATIONS.values()):
            switch.add_case(number, block := builder.append_basic_block())
            builder.position_at_end(block)
            for part in range(_WIDTH // _VECTOR.count):
                target, *sources = [builder.gep(x, [code.type(part)]) for x in pointers]
                result = operation(builder, *[builder.load(x, align=8) for x in sources])
                builder.store(result, target, align=8)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 5), generate


def _evaluate(table: Any, buffers: Any, first: int, last: int) -> bool:
    outputs, registers, constants, length = table[0], table[1], table[2], table[3]
    words = numba.carray(table, 4 + constants + 5 * length)
    rows, size = words[4 + constants :], 8 * _WIDTH
    memory = np.zeros((registers + 1) * _WIDTH, np.int64)
    skipped = -np.int64(memory.ctypes.data) % 64 // 8  # to start at a cache line
    base, holds = np.int64(memory.ctypes.data) + 8 * skipped, True
    for lane in range(constants * _WIDTH):
        memory[skipped + lane] = words[4 + lane // _WIDTH]
    for start in range(first * _WIDTH, last * _WIDTH, _WIDTH):
        count = min(_WIDTH, outputs - start)
        for k in range(0, len(rows), 5):
            code, own = rows[k], base + size * rows[k + 1]
            if code >= 0:
                a, b, c = size * rows[k + 2], size * rows[k + 3], size * rows[k + 4]
                _apply(code, own, base + a, base + b, base + c)
                continue
            buffer, offset, stride = rows[k + 2], rows[k + 3], rows[k + 4]
            other, step = buffers[buffer] + offset + start * stride, stride // 8
            register, values = floats_at(own, np.float64), floats_at(other, np.float64)
            if code == _CHECK:
                for lane in range(count):
                    holds &= register[lane] != 0
            elif code == _STORE_32:
                singles = floats_at(other, np.float32)
                for lane in range(count):
                    singles[lane] = register[lane]
            elif step == 1 and count == _WIDTH:
                target, source = (own, other) if code == _LOAD else (other, own)
                _apply(_COPY, target, source, source, source)
            elif code == _LOAD:
                for lane in range(count):
                    register[lane] = values[step * lane]
            else:
                for lane in range(count):
                    values[step * lane] = register[lane]
    memory[0] = 0  # keeps it alive until here
    return holds
