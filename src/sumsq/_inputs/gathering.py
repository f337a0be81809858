"""The one library and device of a call, which host data follows."""

from typing import Any

import numpy as np

from .._backends import NUMPY, Library, library_of
from .._base.samples import LABELS
from .._base.types import Arrays
from . import containers, narrowing, pairing


def gather(given: Arrays) -> tuple[Library, Arrays]:
    """The one library besides NumPy that the arguments use, and the arguments as real arrays."""
    libraries = list(map(library_of, given.values()))
    if any(map(_is_container, libraries, given.values())):
        pairing.check_pairing(given)
        given = {name: containers.unwrapped(data) for name, data in given.items()}
        libraries = list(map(library_of, given.values()))
    library: Library = NUMPY
    owner, on_host = "", {}
    for own, (name, data) in zip(libraries, given.items(), strict=True):
        if own is NUMPY:
            on_host[name] = data
            continue
        if not own.is_real(data):
            raise containers.not_real(name, f"{data.dtype} in a {type(data).__name__}")
        if owner:
            check_same_library(owner, library, name, own)
        library, owner = own, name
    for name, data in on_host.items():
        traced = library.traced_from_host(data, name in LABELS)
        on_host[name] = containers.read(name, data) if traced is None else traced
    return library, given | on_host


def _is_container(library: Library, data: Any) -> bool:
    return library is NUMPY and type(data) is not np.ndarray


def check_same_library(name: str, library: Library, other_name: str, other: Library) -> None:
    if library is not other and (library.xp is not other.xp or library.device != other.device):
        error = TypeError if library.xp is not other.xp else ValueError
        raise error(
            f"{name} is in {library.name} and {other_name} in {other.name}: "
            "move both to one library and device"
        )


def move_to(library: Library, arrays: Arrays) -> Arrays:
    """The arrays in `library`: host data follows the others, in parts if it is too wide."""
    moved = dict(arrays)
    for name, x in arrays.items():
        if library is not NUMPY and library_of(x) is NUMPY:
            # Converted here, since a 32-bit library would wrap large integers.
            dtype = bool if x.dtype == bool else library.host_dtype
            if name in LABELS:
                x, dtype = x.astype(np.int64).clip(-1, 2**31 - 1), np.int32
            with np.errstate(all="ignore"):
                host = {name: np.array(x, dtype, order="C")}
            if dtype is np.float32:
                host |= narrowing.remainders(name, x, host[name])
            moved |= {key: library.from_host(part) for key, part in host.items()}
    return moved
