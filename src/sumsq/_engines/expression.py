"""Arrays that are not computed, but described: in memory, constant, or a formula of others.

Running the common code on them records what it does, for an engine to replay without Python.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.terms import is_flag
from .._libraries import Library
from .._types import Array, Arrays, Shape

FLAG_OPERATIONS = ("<", "<=", "==", "!=", "&", "|", "!")

Signature = tuple[tuple[str, Any, Shape, Shape], ...]  # each array's name, dtype, shape and strides


def _operator(operation: str, *, swap: bool = False) -> Callable[..., Any]:
    return lambda *operands: Formula.of(operation, *(operands[::-1] if swap else operands))


class Expression:
    """Its values are float64, or booleans if it is a flag."""

    shape: Shape
    is_flag: bool
    operands: tuple["Expression", ...] = ()

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__, __rsub__ = _operator("-"), _operator("-", swap=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swap=True)
    __lt__, __le__, __eq__, __ne__, __and__, __or__, __invert__ = map(_operator, FLAG_OPERATIONS)
    __gt__, __ge__ = _operator("<", swap=True), _operator("<=", swap=True)

    def __neg__(self) -> Any:
        return self * -1.0


@dataclass(eq=False)
class Constant(Expression):
    value: float
    shape: Shape = ()
    is_flag = False


@dataclass(eq=False)
class View(Expression):
    """Elements in one of a program's buffers. The offset and strides are in bytes."""

    buffer: int
    dtype: Any
    shape: Shape
    strides: Shape
    offset: int = 0
    is_flag: bool = False

    def __iter__(self) -> Iterator["View"]:
        for row in range(self.shape[0]):
            offset = self.offset + row * self.strides[0]
            yield replace(self, shape=self.shape[1:], strides=self.strides[1:], offset=offset)

    def __getitem__(self, index: tuple[slice, ...]) -> "View":
        kept = [range(n)[cut] for n, cut in zip(self.shape, index, strict=True)]
        pairs = list(zip(kept, self.strides, strict=True))
        return replace(
            self,
            shape=tuple(map(len, kept)),
            strides=tuple(along.step * stride for along, stride in pairs),
            offset=self.offset + sum(along.start * stride for along, stride in pairs),
        )


@dataclass(eq=False)
class Formula(Expression):
    operation: str  # as in C; "?" selects, and "=" copies
    operands: tuple[Expression, ...] = ()
    shape: Shape = ()
    is_flag: bool = False

    @classmethod
    def of(cls, operation: str, *operands: Expression | float) -> "Formula":
        found = tuple([x if isinstance(x, Expression) else Constant(x) for x in operands])
        return cls(operation, found, common_shape(found), operation in FLAG_OPERATIONS)


class Fields(np.ndarray[Any, Any]):
    """An array whose trailing axes are spelled out, as a NumPy array of expressions."""

    @classmethod
    def of(cls, x: View, trailing: int) -> "Fields":
        fields = np.empty(x.shape[-trailing:], object)
        for index in np.ndindex(fields.shape):
            offset = x.offset + sum(map(int.__mul__, index, x.strides[-trailing:]))
            fields[index] = View(
                x.buffer, x.dtype, x.shape[:-trailing], x.strides[:-trailing], offset
            )
        return fields.view(cls)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> Any:
        # Left to itself, NumPy would turn comparisons into booleans.
        return ufunc(*[np.asarray(x, object) for x in operands], dtype=object).view(Fields)


class Namespace:
    """The functions of the array API that the common code calls on expressions."""

    float32, float64 = "float32", "float64"

    @staticmethod
    def where(condition: Any, chosen: Any, other: Any) -> Any:
        select = _operator("?")
        select = np.frompyfunc(select, 3, 1) if isinstance(condition, Fields) else select
        return select(condition, chosen, other)

    @staticmethod
    def isfinite(x: Any) -> Any:
        return x - x == 0.0

    @staticmethod
    def broadcast_to(x: Expression, shape: Shape) -> Expression:
        return Formula("=", (x,), shape)

    @staticmethod
    def concat(arrays: list[Fields], axis: int) -> Fields:
        return np.concat(arrays, axis).view(Fields)

    @staticmethod
    def stack(arrays: list[Fields], axis: int) -> Fields:
        return np.stack(arrays, axis).view(Fields)


@dataclass(frozen=True)
class Symbolic(Library):
    """The library of expressions."""

    xp: Any = Namespace
    device: Any = None
    dtype: Any = Namespace.float64

    def cast(self, x: Array) -> Array:
        return x  # a kernel converts what it loads

    def full(self, shape: Shape, value: float) -> Array:
        return Constant(value, shape)

    def stack_last(self, fields: list[Array], shape: Shape) -> Array:
        return np.array(fields, object).reshape(shape)


def signature_of(arrays: Arrays) -> Signature:
    return tuple([(name, x.dtype, x.shape, x.strides) for name, x in arrays.items()])


def views_of(signature: Signature, first_buffer: int) -> Arrays:
    return {
        name: View(buffer, dtype, shape, strides, is_flag=is_flag(name))
        for buffer, (name, dtype, shape, strides) in enumerate(signature, first_buffer)
    }


def common_shape(expressions: Iterable[Expression]) -> Shape:
    shapes = {x.shape for x in expressions} - {()}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def in_order(roots: list[Expression]) -> list[Expression]:
    """Every expression under the roots, once, and after its operands."""
    found: dict[int, Expression] = {}

    def visit(x: Expression) -> None:
        if id(x) not in found:
            for operand in x.operands:
                visit(operand)
            found[id(x)] = x

    for root in roots:
        visit(root)
    return list(found.values())


def result_fields(results: dict[str, Any]) -> dict[str, Array]:
    """A result is one expression, or an array of them that becomes its trailing axes."""
    return {name: np.array(x, object) for name, x in results.items()}
