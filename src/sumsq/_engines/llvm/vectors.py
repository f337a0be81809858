"""Expressions as explicit SIMD, with loads and stores for every dtype and step.

Unlike a loop left to the vectoriser, this needs no licence to reorder arithmetic.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._backends.memory import ITEMSIZES
from ..expression import Expression, lower
from ..places import Place
from .builder import Function, Int

# {D} and {B} are the types of the doubles and the booleans.
_INSTRUCTIONS = {
    "+": "fadd {D} {0}, {1}",
    "-": "fsub {D} {0}, {1}",
    "*": "fmul {D} {0}, {1}",
    "/": "fdiv {D} {0}, {1}",
    "neg": "fneg {D} {0}",
    "<": "fcmp olt {D} {0}, {1}",
    "<=": "fcmp ole {D} {0}, {1}",
    "==": "fcmp oeq {D} {0}, {1}",
    "!=": "fcmp une {D} {0}, {1}",
    "&": "and {B} {0}, {1}",
    "|": "or {B} {0}, {1}",
    "^": "xor {B} {0}, {1}",
    "~": "icmp eq {B} {0}, zeroinitializer",
    "where": "select {B} {0}, {D} {1}, {D} {2}",
}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt"}
_FLOATS = {"float16": "half", "float32": "float", "float64": "double"}
ZEROS = "zeroinitializer"


class Vectors:
    """Values of so many lanes. With `count`, only that many lanes may touch memory."""

    def __init__(self, function: Function, lanes: int, count: Int | None = None) -> None:
        self.function, self.lanes, self.count = function, lanes, count
        self.doubles, self.flags = self.of("double"), self.of("i1")
        self.mask = None
        if count is not None:
            numbers = self.constant("i64", range(lanes))
            limit = self.splat("i64", count)
            self.mask = function.value(f"icmp slt {self.of('i64')} {numbers}, {limit}")

    def of(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def over(self, length: Int, narrows: bool = False) -> Iterator[tuple["Vectors", Int]]:
        """The caller's body is written for a loop over whole vectors, and again for the rest.

        If it `narrows`, the rest is in vectors of 8, since masked loads are slow.
        """
        start = self.function.int(0)
        for lanes in dict.fromkeys((self.lanes, 8)):
            covered = length // lanes * lanes
            with self.function.range(start, covered, lanes) as index:
                yield Vectors(self.function, lanes), index
            start = covered
            if not narrows:
                break
        with self.function.when(covered < length):
            yield Vectors(self.function, lanes, length - covered), covered

    def constant(self, element: str, values: Iterable[Any]) -> str:
        return "<" + ", ".join([f"{element} {x}" for x in values]) + ">"

    def splat(self, element: str, scalar: Any) -> str:
        one = self.function.value(
            f"insertelement <1 x {element}> poison, {element} {scalar}, i32 0"
        )
        return self.shuffle(f"<1 x {element}>", one, "poison", [0] * self.lanes)

    def shuffle(self, kind: str, a: str, b: str, picks: Iterable[int]) -> str:
        picks = list(picks)
        indices = f"<{len(picks)} x i32> {self.constant('i32', picks)}"
        return self.function.value(f"shufflevector {kind} {a}, {kind} {b}, {indices}")

    def number(self, x: float) -> str:
        return self.constant("double", ["0x" + struct.pack(">d", x).hex()] * self.lanes)

    def do(self, operation: str, *operands: str) -> Any:
        if operation in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[operation], *operands)
        instruction = _INSTRUCTIONS[operation].format(*operands, D=self.doubles, B=self.flags)
        return self.function.value(instruction)

    def intrinsic(self, name: str, *operands: str) -> Any:
        typed = [(self.doubles, x) for x in operands]
        return self.function.call(self.doubles, f"{name}.v{self.lanes}f64", *typed)

    def evaluate(
        self, roots: list[Expression], known: dict[int, str], leaf: Callable[[Expression], str]
    ) -> list[str]:
        def value_of(x: Expression, *operands: str) -> Any:
            if x.operation == "constant":
                return self.number(x.source)
            return self.do(x.operation, *operands) if operands else leaf(x)

        return lower(roots, known, value_of)

    def plus(self, total: str, factors: list[str]) -> str:
        """`total` with a term added, in the lanes that count."""
        added: str = (
            self.intrinsic("fmuladd", *factors, total)
            if factors[1:]
            else self.do("+", total, *factors)
        )
        return added if self.mask is None else self.do("where", self.mask, added, total)

    def bits(self, condition: str) -> Int:
        """One for each lane that counts, and in which it holds."""
        holds = condition if self.mask is None else self.do("&", condition, self.mask)
        f, kind = self.function, f"i{self.lanes}"
        return f.int(
            f.value(f"zext {kind} {f.value(f'bitcast {self.flags} {holds} to {kind}')} to i64")
        )

    def fails(self, condition: str) -> str:
        """Whether it is false in any lane that counts."""
        return self.function.int(0) < self.bits(self.do("~", condition))

    def total(self, x: str) -> str:
        """The sum of the lanes, in a tree, as a vector of one."""
        lanes = self.lanes
        while lanes > 1:
            kind, lanes = f"<{lanes} x double>", lanes // 2
            halves = [self.shuffle(kind, x, "poison", range(k, k + lanes)) for k in (0, lanes)]
            x = self.function.value(f"fadd <{lanes} x double> {', '.join(halves)}")
        return x

    # Memory. `step` is in elements, and None where only `stride`, in bytes, is known.

    def read(self, kind: str, address: Int) -> str:
        return self.function.value(f"load {kind}, ptr {address.pointer()}, align 1")

    def write(self, kind: str, value: str, address: Int) -> None:
        self.function.do(f"store {kind} {value}, ptr {address.pointer()}, align 1")

    def add_to(self, address: Int, x: str) -> None:
        self.write(self.doubles, self.do("+", self.read(self.doubles, address), x), address)

    def gather(self, element: str, addresses: list[Int]) -> str:
        vector = "poison"
        for lane, address in enumerate(addresses):
            scalar = f"{element} {self.read(element, address)}"
            vector = self.function.value(
                f"insertelement {self.of(element)} {vector}, {scalar}, i32 {lane}"
            )
        return vector

    def addresses(self, first: Int, stride: Any) -> list[Int]:
        """Of each lane. Lanes that do not count get the last that does."""
        if self.count is None:
            return [first + self.function.int(stride) * lane for lane in range(self.lanes)]
        last = self.count - 1
        return [first + last.at_most(lane) * stride for lane in range(self.lanes)]

    def load(self, place: Place, address: Int, step: int | None, stride: Any) -> str:
        """As booleans for that dtype, and else as doubles."""
        element = element_of(place)
        if step == 0 or self.lanes == 1:
            raw = self.splat(element, self.read(element, address))
        elif step is not None and self.mask is None:  # loaded together, and shuffled apart
            span = (self.lanes - 1) * step + 1
            kind = f"<{span} x {element}>"
            raw = self.shuffle(kind, self.read(kind, address), "poison", range(0, span, step))
        elif step == 1:
            where = [("ptr", address.pointer()), ("i32", 1), (self.flags, self.mask)]
            name = f"masked.load.{self._suffix(place)}"
            raw = self.function.call(self.of(element), name, *where, (self.of(element), ZEROS))
        else:
            raw = self.gather(element, self.addresses(address, stride))
        return self.widened(place, raw)

    def widened(self, place: Place, raw: str) -> str:
        element = element_of(place)
        if place.dtype == "bool":
            return self.function.value(f"icmp ne {self.of(element)} {raw}, {ZEROS}")
        if place.dtype == "bfloat16":  # the upper half of a float32
            bits = self._bits("shl", self._convert("zext", raw, "i16", "i32"), 16)
            raw, element = self._convert("bitcast", bits, "i32", "float"), "float"
        conversion = {"i": "sitofp", "u": "uitofp"}.get(place.dtype[0], "fpext")
        return raw if element == "double" else self._convert(conversion, raw, element, "double")

    def store(self, place: Place, x: str, address: Int, step: int | None, stride: Any) -> None:
        """Doubles, rounded to the place's float."""
        element = element_of(place)
        x = x if element == "double" else self._convert("fptrunc", x, "double", "float")
        x = self._convert("fptrunc", x, "float", "half") if element == "half" else x
        if place.dtype == "bfloat16":  # with ties to even
            bits = self._convert("bitcast", x, "float", "i32")
            is_odd = self._bits("and", self._bits("lshr", bits, 16), 1)
            rounded = self.function.value(f"add {self.of('i32')} {bits}, {is_odd}")
            is_nan = self.function.value(f"fcmp uno {self.of('float')} {x}, {x}")
            choices = [f"{self.of('i32')} {k}" for k in (bits, self._bits("add", rounded, 0x7FFF))]
            bits = self.function.value(f"select {self.flags} {is_nan}, {', '.join(choices)}")
            x = self._convert("trunc", self._bits("lshr", bits, 16), "i32", "i16")
        if self.mask is None and (step == 1 or self.lanes == 1):
            self.write(self.of(element), x, address)
        elif step == 1:
            where = [("ptr", address.pointer()), ("i32", 1), (self.flags, self.mask)]
            name = f"masked.store.{self._suffix(place)}"
            self.function.call("void", name, (self.of(element), x), *where)
        else:  # backwards, so that the last lane that counts overwrites those that do not
            for lane, at in reversed(list(enumerate(self.addresses(address, stride)))):
                scalar = self.function.value(f"extractelement {self.of(element)} {x}, i32 {lane}")
                self.write(element, scalar, at)

    def prefetch(self, address: Int, cache: int) -> None:
        """For reading, into the first cache (3) or the second (2)."""
        options = [("i32", 0), ("i32", cache), ("i32", 1)]
        self.function.call("void", "prefetch.p0", ("ptr", address.pointer()), *options)

    def _suffix(self, place: Place) -> str:
        letter = "f" if place.dtype in _FLOATS else "i"
        return f"v{self.lanes}{letter}{8 * ITEMSIZES[place.dtype]}.p0"

    def _convert(self, instruction: str, x: str, source: str, target: str) -> str:
        return self.function.value(f"{instruction} {self.of(source)} {x} to {self.of(target)}")

    def _bits(self, instruction: str, x: str, operand: int) -> str:
        other = self.constant("i32", [operand] * self.lanes)
        return self.function.value(f"{instruction} {self.of('i32')} {x}, {other}")


def element_of(place: Place) -> str:
    return _FLOATS.get(place.dtype, f"i{8 * ITEMSIZES[place.dtype]}")
