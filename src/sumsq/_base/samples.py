"""The data of a call, as the engines take it."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from .shapes import shape_of, size_along, without
from .types import Arrays, Axes, Shape

LABELS = ("groups", "clusters")  # the roles that are read as integers


class Samples(NamedTuple):
    """Arrays with equally many axes, which broadcast to the shape of the first, the target.

    Attributes:
        arrays: By role. "weights" and the masks say how much a sample counts, one of `LABELS`
            names its group, and all others hold its values.
        given: Values for each output: of length 1 along `axes`, or with a row for each group.
            For a kernel, further axes of any array but the first hold the fields of one value.
        axes: The sample axes. The others are the outputs.
        omit_nan: Whether to leave out the samples whose "y_true" is NaN.
        num_groups: Given values then have their groups along the first sample axis.
    """

    arrays: Arrays
    given: Arrays
    axes: Axes
    omit_nan: bool = False
    num_groups: int | None = None

    @property
    def shape(self) -> Shape:
        # JAX sorts the keys of a dict that it is handed.
        arrays = self.arrays
        return shape_of(arrays["y_true"] if "y_true" in arrays else next(iter(arrays.values())))

    @property
    def outputs(self) -> Shape:
        return without(self.shape, self.axes)

    @property
    def groups(self) -> Shape:
        """The axis that results have before the outputs, if any."""
        return () if self.num_groups is None else (self.num_groups,)

    @property
    def all_count_once(self) -> bool:
        return all_count_once(self.arrays, self.omit_nan)

    def with_arrays(self, arrays: Arrays, given: Arrays) -> "Samples":
        return Samples(arrays, given, self.axes, self.omit_nan, self.num_groups)

    def together(self) -> Arrays:
        """All the arrays. The names of the given ones begin with "given "."""
        return self.arrays | {"given " + name: x for name, x in self.given.items()}

    def apart(self, together: Arrays) -> "Samples":
        """With other arrays, which are named as by `together`."""
        arrays = dict(together)
        return self.with_arrays(arrays, {name: arrays.pop("given " + name) for name in self.given})

    @property
    def label_role(self) -> str:
        return "clusters" if "clusters" in self.arrays else "groups"

    def along_samples(self, xp: Any) -> "Samples":
        """With a value for each sample in every array."""
        shape, arrays = self.shape, dict(self.arrays)
        for role, x in self.arrays.items():
            if x.shape != shape:
                full = tuple([shape[a] if a in self.axes else n for a, n in enumerate(x.shape)])
                arrays[role] = x if full == x.shape else xp.broadcast_to(x, full)
        return self.with_arrays(arrays, self.given)

    def flattened(self, xp: Any) -> "Samples":
        """Likewise, and with all samples along axis 0."""
        order = self.axes + without(tuple(range(len(self.shape))), self.axes)
        arrays, given = self.along_samples(xp).arrays, self.given
        if self.axes != (0,):
            arrays, given = (
                {
                    role: xp.reshape(
                        xp.permute_dims(x, order),
                        (size_along(x.shape, self.axes), *without(x.shape, self.axes)),
                    )
                    for role, x in part.items()
                }
                for part in (arrays, given)
            )
        return Samples(arrays, given, (0,), self.omit_nan, self.num_groups)


def is_flag(role: str) -> bool:
    """Whether the role is a boolean mask: `where`, or the mask of a masked array."""
    return role == "where" or role.startswith("masked_")


def is_weighting(role: str) -> bool:
    return role in ("weights", "numeric_where") or is_flag(role)


def all_count_once(roles: Iterable[str], omit_nan: bool) -> bool:
    """Whether there are neither weights nor samples to leave out."""
    return not omit_nan and not any(is_weighting(role) for role in roles)


def is_checked(roles: Collection[str]) -> bool:
    """Whether a bad value in one of them would show in the total weight."""
    return "weights" in roles or "numeric_where" in roles


def weight_error(roles: Collection[str]) -> ValueError:
    """For a total weight that is not finite, which is what a bad weight or mask gives."""
    rules = {
        "weights": "weights must not be negative, NaN or infinite, nor add up to infinity: "
        "correct them, or leave those samples out with where=",
        "numeric_where": "where must hold only 0 and 1: pass a boolean mask such as "
        "where=mask > 0, or pass the values as weights=",
    }
    return ValueError("; and ".join(rule for role, rule in rules.items() if role in roles))


def label_error(roles: Collection[str]) -> ValueError:
    fault = "groups has a label that is missing, or outside range(num_groups)"
    fault = "clusters has a missing label" if "clusters" in roles else fault
    return ValueError(f"{fault}: correct it, or leave its samples out with where=")
