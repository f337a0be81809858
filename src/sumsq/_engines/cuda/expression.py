"""Arrays that are not computed, but described: in memory, constant, or a C expression of others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._types import Shape


def _operator(template: str, *, is_flag: bool = False) -> Callable[..., Any]:
    return lambda *operands: Formula.of(template, *operands, is_flag=is_flag)


class Expression:
    """Its values are float64, or booleans if it is a flag."""

    shape: Shape
    is_flag: bool

    __add__ = __radd__ = _operator("{0} + {1}")
    __mul__ = __rmul__ = _operator("{0} * {1}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __neg__ = _operator("-{0}")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__, __and__, __or__ = (
        _operator(f"{{0}} {symbol} {{1}}", is_flag=True)
        for symbol in ("<", "<=", ">", ">=", "==", "!=", "&", "|")
    )
    __invert__ = _operator("!{0}", is_flag=True)


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    value: float
    shape: Shape = ()
    is_flag = False


@dataclass(frozen=True, eq=False)
class View(Expression):
    """Elements in one of a program's buffers. The offset and strides are in bytes."""

    buffer: int
    dtype: str
    shape: Shape
    strides: Shape
    offset: int = 0
    is_flag: bool = False

    def __getitem__(self, index: tuple[slice, ...]) -> "View":
        kept = [range(n)[cut] for n, cut in zip(self.shape, index, strict=True)]
        pairs = list(zip(kept, self.strides, strict=True))
        return replace(
            self,
            shape=tuple(map(len, kept)),
            strides=tuple(along.step * stride for along, stride in pairs),
            offset=self.offset + sum(along.start * stride for along, stride in pairs),
        )


@dataclass(frozen=True, eq=False)
class Formula(Expression):
    template: str
    operands: tuple[Expression, ...]
    shape: Shape
    is_flag: bool = False

    @classmethod
    def of(cls, template: str, *operands: Expression | float, is_flag: bool = False) -> "Formula":
        found = tuple(x if isinstance(x, Expression) else Constant(x) for x in operands)
        return cls(template, found, np.broadcast_shapes(*(x.shape for x in found)), is_flag)


class Namespace:
    """The functions of the array API that the common code calls on expressions."""

    float32, float64 = "float32", "float64"
    where = staticmethod(_operator("{0} ? {1} : {2}"))
    isfinite = staticmethod(_operator("{0} - {0} == 0.0", is_flag=True))

    @staticmethod
    def broadcast_to(x: Expression, shape: Shape) -> Expression:
        return Formula("{0}", (x,), shape)


def in_order(roots: list[Expression]) -> list[Expression]:
    """Every expression under the roots, once, and after its operands."""
    found: dict[int, Expression] = {}

    def visit(x: Expression) -> None:
        if id(x) not in found:
            for operand in x.operands if isinstance(x, Formula) else ():
                visit(operand)
            found[id(x)] = x

    for root in roots:
        visit(root)
    return list(found.values())
