"""Annotations that declare what the boundary checks in an argument of a public routine."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from ssml_jax._boundary.casts import ArrayLike


@dataclass(frozen=True)
class Role:
    """What an argument holds.

    Attributes:
        measured: Measurements, which have to be finite and to survive the cast to JAX's type.
        per_row: An entry for each row, so its pandas index has to agree with the others'.
        below: Whole numbers from 0 to below this, or below the argument of this name.
        ids: Names of any kind, which are numbered unless they are traced.
        per_subject: An entry for each subject's number, so the ids have to be those numbers.
    """

    measured: bool = False
    per_row: bool = True
    below: str | int | None = None
    ids: bool = False
    per_subject: bool = False


Rows = Annotated[ArrayLike, Role(measured=True)]
Measured = Annotated[ArrayLike, Role(measured=True, per_row=False)]
PerRow = Annotated[ArrayLike, Role()]
PerSubject = Annotated[ArrayLike, Role(per_row=False, per_subject=True)]
Ids = Annotated[ArrayLike, Role(below="num_groups", ids=True)]
Numbered = Annotated[ArrayLike, Role(below="num_groups")]
Clusters = Annotated[ArrayLike, Role(below="num_clusters")]
Classes = Annotated[ArrayLike, Role(below="num_classes")]
Arms = Annotated[ArrayLike, Role(below="num_labels")]
TwoArms = Annotated[ArrayLike, Role(below=2)]


def roles_of(fn: Callable[..., Any]) -> dict[str, Role]:
    """The role of each of a function's arguments that has one, alone or beside None."""
    return {
        name: role
        for name, hint in fn.__annotations__.items()
        for option in (hint, *typing.get_args(hint))
        for role in getattr(option, "__metadata__", ())
    }
