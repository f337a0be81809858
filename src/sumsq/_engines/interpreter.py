"""Formulas for each output, evaluated by one Numba function that serves them all."""

import functools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from .._types import Array
from . import threads
from .expression import Constant, Expression, Formula, View, in_order
from .kernel import compile_cached

_WIDTH = 32  # outputs in a register
_WORTH_A_THREAD = 2**13  # outputs
_LOAD, _STORE, _CHECK = -1, -2, -3

_VECTOR = ir.VectorType(ir.DoubleType(), _WIDTH)
_ZEROS = ir.Constant(_VECTOR, None)


def _comparison(operation: str) -> Any:
    compare = "fcmp_unordered" if operation == "!=" else "fcmp_ordered"
    return lambda emit, a, b, c: emit.uitofp(getattr(emit, compare)(operation, a, b), _VECTOR)


_OPERATIONS = {name: _comparison(name) for name in ("<", "<=", "==", "!=")} | {
    "+": lambda emit, a, b, c: emit.fadd(a, b),
    "-": lambda emit, a, b, c: emit.fsub(a, b),
    "*": lambda emit, a, b, c: emit.fmul(a, b),
    "/": lambda emit, a, b, c: emit.fdiv(a, b),
    "&": lambda emit, a, b, c: emit.fmul(a, b),  # flags are 0 and 1
    "|": lambda emit, a, b, c: _comparison("!=")(emit, emit.fadd(a, b), _ZEROS, c),
    "!": lambda emit, a, b, c: _comparison("==")(emit, a, _ZEROS, c),
    "?": lambda emit, a, b, c: emit.select(emit.fcmp_ordered("!=", a, _ZEROS), b, c),
    "=": lambda emit, a, b, c: a,
}
_CODES = {name: code for code, name in enumerate(_OPERATIONS)}


class Code(NamedTuple):
    """A row is an operation and four registers; or a register, a buffer, an offset and a stride."""

    rows: Array
    constants: Array  # which fill the first registers
    outputs: int

    def run(self, buffers: Array) -> bool:
        """Whether the checks held. `buffers` holds addresses."""
        evaluate, outputs = _compiled(), self.outputs
        if outputs < 2 * _WORTH_A_THREAD:
            return bool(evaluate(self.rows, self.constants, buffers, 0, outputs))

        def part(first: int) -> Any:
            last = min(first + _WORTH_A_THREAD, outputs)
            return evaluate(self.rows, self.constants, buffers, first, last)

        return all(threads.map_jobs(part, range(0, outputs, _WORTH_A_THREAD), threads.count()))


def assemble(stores: list[tuple[Expression, View]], checks: list[Expression], outputs: int) -> Code:
    """Views are of float64, and have at most one axis longer than 1."""
    expressions = in_order([*checks, *[x for x, _ in stores]])
    values = dict.fromkeys([x.value for x in expressions if isinstance(x, Constant)])
    constants = {value: register for register, value in enumerate(values)}
    registers: dict[int, int] = {}
    rows: list[tuple[int, ...]] = []

    def place(x: View) -> tuple[int, int, int]:
        return (
            x.buffer,
            x.offset,
            sum([s for n, s in zip(x.shape, x.strides, strict=True) if n > 1]),
        )

    for x in expressions:
        if isinstance(x, Constant):
            registers[id(x)] = constants[x.value]
            continue
        registers[id(x)] = register = len(constants) + len(rows)
        if isinstance(x, Formula):
            a, b, c, *_ = [registers[id(operand)] for operand in x.operands] * 3
            rows.append((_CODES[x.operation], register, a, b, c))
        else:
            assert isinstance(x, View)
            rows.append((_LOAD, register, *place(x)))
    rows += [(_STORE, registers[id(x)], *place(target)) for x, target in stores]
    rows += [(_CHECK, registers[id(x)], 0, 0, 0) for x in checks]
    return Code(np.array(rows, np.int64), np.array(list(constants), float), outputs)


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(address), generate


@intrinsic  # type: ignore[untyped-decorator]
def _apply(context: Any, code: Any, base: Any, target: Any, a: Any, b: Any, c: Any) -> Any:
    """One of `_OPERATIONS` on whole registers, which start at the address `base`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code, base, *registers = arguments
        first, done = builder.inttoptr(base, _VECTOR.as_pointer()), builder.append_basic_block()
        target, *sources = [builder.gep(first, [register]) for register in registers]
        switch = builder.switch(code, done)
        for number, operation in enumerate(_OPERATIONS.values()):
            switch.add_case(number, block := builder.append_basic_block())
            builder.position_at_end(block)
            result = operation(builder, *[builder.load(source, align=8) for source in sources])
            builder.store(result, target, align=8)
            builder.branch(done)
        builder.position_at_end(done)

    return types.void(*[types.int64] * 6), generate


def _evaluate(rows: Array, constants: Array, buffers: Array, first: int, last: int) -> bool:
    memory = np.empty((len(constants) + len(rows) + 1) * _WIDTH)
    skipped = -np.int64(memory.ctypes.data) % 64 // 8  # to start at a cache line
    base, holds = np.int64(memory.ctypes.data) + 8 * skipped, True
    for register, constant in enumerate(constants):
        memory[skipped + register * _WIDTH :][:_WIDTH] = constant
    for start in range(first, last, _WIDTH):
        count = min(_WIDTH, last - start)
        for k in range(len(rows)):
            code, target, a, b, c = rows[k, 0], rows[k, 1], rows[k, 2], rows[k, 3], rows[k, 4]
            if code >= 0:
                _apply(code, base, target, a, b, c)
                continue
            register = _pointer(base + 8 * _WIDTH * target)
            values, step = _pointer(buffers[a] + b + start * c), c // 8
            if code == _LOAD:
                for lane in range(_WIDTH):
                    register[lane] = values[step * lane if lane < count else 0]
            elif code == _STORE:
                for lane in range(count):
                    values[step * lane] = register[lane]
            else:
                for lane in range(count):
                    holds &= register[lane] != 0
    memory[0] = 0  # keeps it alive until here
    return holds


@functools.cache
def _compiled() -> Any:
    return compile_cached(_evaluate, "", "b1(i8[:, ::1], f8[::1], i8[::1], i8, i8)")
