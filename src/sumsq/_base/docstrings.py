"""Arguments that several calls share are explained once, and `help` shows them for each."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_SECTION = re.compile(r"^Args:\n((?:    .*\n)+)\n", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+): .*\n(?:        .*\n)*", re.MULTILINE)


def with_arguments_of(source: Callable[..., Any]) -> Callable[[Function], Function]:
    """Completes the "Args" of a function from those of `source`. The function is not wrapped.

    The manual reads the source code, so there the docstring itself must point to `source`.
    """

    def complete(function: Function) -> Function:
        if text := inspect.getdoc(function):  # which python -OO removes
            entries = _entries(inspect.getdoc(source) or "") | _entries(text)
            section = "".join(entries[name] for name in inspect.signature(function).parameters)
            before, after = _SECTION.sub("", text).split("Returns:\n")
            function.__doc__ = f"{before}Args:\n{section}\nReturns:\n{after}"
        return function

    return complete


def _entries(text: str) -> dict[str, str]:
    return {entry[1]: entry[0] for entry in _ENTRY.finditer("".join(_SECTION.findall(text)))}
