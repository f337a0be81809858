"""Type names shared by the package."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any  # the array API standard has no common array type
Arrays: TypeAlias = dict[str, Array]
Axes: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]

Axis: TypeAlias = int | str | Sequence[int | str] | None
NanPolicy: TypeAlias = Literal["propagate", "omit"]
Pooled: TypeAlias = bool | Sequence[int | str]
