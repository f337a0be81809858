"""The one expression graph: float64 and boolean values that are described, not computed.

A statistic that is called on expressions, with `SYMBOLIC` for its library, builds the graph that
the engines lower to LLVM, to CUDA C and to NumPy's ufuncs.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import Library
from .._base.types import Array, Arrays, Shape
from .._stats.statistic import Statistic, summands

# Each engine has a table with these, "+", "-", "*", "/", "neg", "abs", "sqrt" and "where".
FLAG_OPERATIONS = ("<", "<=", "==", "!=", "&", "|", "^", "~")


def _operator(operation: str, *, swap: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if any(isinstance(x, Fields) for x in operands):
            return np.frompyfunc(apply, len(operands), 1)(*operands)
        found = tuple(map(as_expression, operands[::-1] if swap else operands))
        if operation == "*" and [x.source for x in found[0].operands[1:]] == [1, 0]:
            return _operator("where")(found[0].operands[0], found[1], 0.0)  # a mask's weight
        if operation == "+" and all(x.is_flag for x in found):  # as in NumPy
            return found[0] | found[1]
        flags = len(found) if operation in "&|^~" else int(operation == "where")
        conditions = [x if x.is_flag else x != 0 for x in found[:flags]]
        found = (*conditions, *map(SYMBOLIC.cast, found[flags:]))
        return Expression(operation, found, is_flag=operation in FLAG_OPERATIONS)

    return apply


@dataclass(eq=False, slots=True)
class Expression:
    """An operation on other expressions, or a leaf whose `source` says where its value is."""

    operation: str  # for a leaf, its kind, such as "constant" or "load"
    operands: tuple["Expression", ...] = ()
    source: Any = None
    is_flag: bool = False

    shape = ()

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__, __rsub__ = _operator("-"), _operator("-", swap=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swap=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")
    __lt__, __le__, __eq__, __ne__, __and__, __or__, __xor__, __invert__ = map(
        _operator, FLAG_OPERATIONS
    )
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __gt__, __ge__ = _operator("<", swap=True), _operator("<=", swap=True)

    def __pow__(self, exponent: float) -> Any:
        if exponent % 1:
            raise TypeError("a statistic can take only whole powers: use library.xp.sqrt for roots")
        power = functools.reduce(operator.mul, [self] * abs(int(exponent)) or [as_expression(1)])
        return 1 / power if exponent < 0 else power

    def __bool__(self) -> bool:
        raise TypeError("a statistic cannot branch on a value: choose with library.where")


class Fields(np.ndarray[Any, Any]):
    """An array whose trailing axes are spelled out, as a NumPy array of expressions."""

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> Any:
        # Left to itself, NumPy would turn comparisons into booleans.
        return ufunc(*[np.asarray(x, object) for x in operands], dtype=object).view(Fields)


def as_expression(x: Any) -> Expression:
    return x if isinstance(x, Expression) else Expression("constant", source=float(x))


class _Namespace:
    """The functions of the array API that a statistic may call."""

    float32, float64 = "float32", "float64"
    where, sqrt, abs = (staticmethod(_operator(name)) for name in ("where", "sqrt", "abs"))

    @staticmethod
    def isfinite(x: Any) -> Any:
        return abs(x) < np.inf

    @staticmethod
    def concat(arrays: list[Fields], axis: int) -> Fields:
        return np.concat(arrays, axis).view(Fields)

    @staticmethod
    def stack(arrays: list[Fields], axis: int) -> Fields:
        return np.stack(arrays, axis).view(Fields)


class Symbolic(Library):
    """The library of expressions."""

    def cast(self, x: Array) -> Array:
        return self.where(x, 1.0, 0.0) if getattr(x, "is_flag", False) else x

    def full(self, shape: Shape, value: float) -> Array:
        return as_expression(value)

    def stack_last(self, fields: list[Array], shape: Shape) -> Array:
        return np.array(fields, object).reshape(shape).view(Fields)


SYMBOLIC = Symbolic(_Namespace, None, _Namespace.float64)


def terms_of(
    statistic: Statistic, arrays: Arrays, given: Arrays, omit_nan: bool
) -> dict[str, list[Expression]]:
    """The one or two factors of each of the `summands`."""
    found = summands(SYMBOLIC, statistic, arrays, given, omit_nan)
    return {name: [as_expression(SYMBOLIC.cast(x)) for x in factors] for name, *factors in found}


def in_order(roots: Iterable[Expression], known: Iterable[int] = ()) -> list[Expression]:
    """Every expression under the roots, once and after its operands, down to the `known` ids."""
    seen, found = set(known), []

    def visit(x: Expression) -> None:
        if id(x) not in seen:
            seen.add(id(x))
            for operand in x.operands:
                visit(operand)
            found.append(x)

    for root in list(roots):
        visit(root)
    return found


def lower(
    roots: list[Expression], known: dict[int, Any], value_of: Callable[..., Any]
) -> list[Any]:
    """The roots' values, from `value_of(expression, *operands)`, with equal parts made once."""
    values, equal = dict(known), dict[Any, Any]()
    for x in in_order(roots, known):
        operands = [values[id(operand)] for operand in x.operands]
        key = (x.operation, repr(x.source) if x.operation == "constant" else x.source, *operands)
        if key not in equal:
            equal[key] = value_of(x, *operands)
        values[id(x)] = equal[key]
    return [values[id(x)] for x in roots]
