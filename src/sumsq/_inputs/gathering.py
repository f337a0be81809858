"""The one library and device of a call, which host data follows."""

import numpy as np

from .._libraries import NUMPY, Library, library_of
from .._types import Arrays
from . import containers, pairing

LABELS = ("groups", "clusters")


def gather(given: Arrays) -> tuple[Library, Arrays]:
    """The one library besides NumPy that the arguments use, and the arguments as real arrays."""
    library: Library = NUMPY
    owner, on_host = "", []
    libraries = list(map(library_of, given.values()))
    if any(
        own is NUMPY and type(x) is not np.ndarray
        for own, x in zip(libraries, given.values(), strict=True)
    ):
        pairing.check_pairing(given)
        given = {name: containers.unwrapped(data) for name, data in given.items()}
        libraries = list(map(library_of, given.values()))
    for own, (name, data) in zip(libraries, given.items(), strict=True):
        if own is NUMPY:
            on_host.append(name)
            continue
        if not own.is_real(data):
            raise containers.not_real(name, f"{data.dtype} in a {type(data).__name__}")
        if owner:
            check_same_library(owner, library, name, own)
        library, owner = own, name
    if not on_host:
        return library, dict(given)
    return library, given | library.read_host({name: given[name] for name in on_host})


def check_same_library(name: str, library: Library, other_name: str, other: Library) -> None:
    if library is not other and (library.xp is not other.xp or library.device != other.device):
        error = TypeError if library.xp is not other.xp else ValueError
        raise error(
            f"{name} is in {library.name} and {other_name} in {other.name}: "
            "move both to one library and device"
        )


def move_to(library: Library, arrays: Arrays) -> Arrays:
    """The arrays in `library`: host data follows the others."""
    moved = dict(arrays)
    for name, x in arrays.items():
        if library is not NUMPY and library_of(x) is NUMPY:
            # Converted here, since a 32-bit library would wrap large integers.
            dtype = bool if x.dtype == bool else library.host_dtype
            if name in LABELS:
                x, dtype = x.astype(np.int64).clip(-1, 2**31 - 1), np.int32
            with np.errstate(all="ignore"):
                moved[name] = library.from_host(np.array(x, dtype, order="C"))
    return moved
