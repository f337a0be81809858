"""One LLVM function as text: integers with operators, variables, loops and branches."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple


class Function:
    """`i64 NAME(ptr %words)`."""

    def __init__(self) -> None:
        self._entry: dict[str, None] = {}
        self._body: list[str] = []
        self._declarations: dict[str, None] = {}
        self._numbers = itertools.count()

    def text(self, result: "Int") -> str:
        lines = [*self._entry, *self._body, f"ret i64 {result}", "}", *self._declarations]
        return "\n".join(["define i64 @NAME(ptr %words) nounwind {", *lines])

    def do(self, instruction: str) -> None:
        self._body.append(instruction)

    def value(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._body.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, intrinsic: str, *arguments: tuple[str, Any]) -> Any:
        """Each argument is a type and a value."""
        types = ", ".join(kind for kind, _ in arguments)
        self._declarations[f"declare {result} @llvm.{intrinsic}({types})"] = None
        call = f"call {result} @llvm.{intrinsic}({', '.join(f'{k} {x}' for k, x in arguments)})"
        return self.do(call) if result == "void" else self.value(call)

    def int(self, value: Any) -> "Int":
        return Int(self, str(value))

    def word(self, number: Any) -> "Int":
        self._entry[f"%w{number} = getelementptr i64, ptr %words, i64 {number}"] = None
        self._entry[f"%word{number} = load i64, ptr %w{number}"] = None
        return self.int(f"%word{number}")

    def product(self, factor: Any, words: Iterable[Any]) -> "Int":
        """Of a constant and some words."""
        return math.prod(map(self.word, words), start=self.int(factor))

    def variable(self, kind: str, value: Any) -> "Variable":
        variable = Variable(self, kind, f"%v{next(self._numbers)}")
        self._entry[f"{variable.name} = alloca {kind}"] = None
        variable.set(value)
        return variable

    def integers(self, count: Any) -> "Int":
        """The address of so many, on the stack."""
        name = f"%v{next(self._numbers)}"
        self._entry[f"{name} = alloca [{count} x i64]"] = None
        return self.int(self.value(f"ptrtoint ptr {name} to i64"))

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        body, after = (f"b{next(self._numbers)}" for _ in range(2))
        self.do(f"br i1 {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextlib.contextmanager
    def repeat_while(self, condition: Callable[[], str]) -> Iterator[None]:
        test, unreached = (f"b{next(self._numbers)}" for _ in range(2))
        self.do(f"br label %{test}\n{test}:")
        with self.when(condition()):
            yield
            self.do(f"br label %{test}\n{unreached}:")

    @contextlib.contextmanager
    def range(self, start: Any, stop: "Int", step: Any = 1) -> Iterator["Int"]:
        counter = self.variable("i64", start)
        with self.repeat_while(lambda: counter.int() < stop):
            index = counter.int()
            yield index
            counter.set(index + step)


class Variable(NamedTuple):
    function: Function
    kind: str
    name: str

    def get(self) -> str:
        return self.function.value(f"load {self.kind}, ptr {self.name}")

    def int(self) -> "Int":
        return self.function.int(self.get())

    def set(self, value: Any) -> None:
        self.function.do(f"store {self.kind} {value}, ptr {self.name}")


def _binary(instruction: str, neutral: str = "") -> Callable[["Int", Any], "Int"]:
    def apply(self: "Int", other: Any) -> "Int":
        if str(other) == neutral:
            return self
        return self.function.int(self.function.value(f"{instruction} i64 {self}, {other}"))

    return apply


@dataclass(frozen=True)
class Int:
    """A 64-bit integer or address. Division is for those that are not negative."""

    function: Function
    name: str

    __add__, __sub__, __mul__ = _binary("add", "0"), _binary("sub", "0"), _binary("mul", "1")
    __floordiv__, __mod__, __or__ = _binary("udiv", "1"), _binary("urem"), _binary("or")

    def __str__(self) -> str:
        return self.name

    def __lt__(self, other: Any) -> str:
        return self.function.value(f"icmp slt i64 {self}, {other}")

    def equals(self, other: Any) -> str:
        return self.function.value(f"icmp eq i64 {self}, {other}")

    def where(self, condition: str, other: Any) -> "Int":
        chosen = self.function.value(f"select i1 {condition}, i64 {self}, i64 {other}")
        return self.function.int(chosen)

    def at_most(self, other: Any) -> "Int":
        return self.where(self < other, other)

    def parts_of(self, size: Any) -> "Int":
        """`ceil(self / size)`."""
        parts: Int = (self + size - 1) // size
        return parts

    def __getitem__(self, index: Any) -> "Int":
        """Of the integers at this address."""
        return self.function.int(
            self.function.value(f"load i64, ptr {(self + index * 8).pointer()}")
        )

    def __setitem__(self, index: Any, value: Any) -> None:
        self.function.do(f"store i64 {value}, ptr {(self + index * 8).pointer()}")

    def pointer(self) -> str:
        return self.function.value(f"inttoptr i64 {self} to ptr")
