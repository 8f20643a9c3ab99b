"""What a grid's values are called in a table, a picture or a message."""

from typing import Any, Self

from ssml_jax._boundary.printing import is_brief


class Named(str):
    """A name that a user gave to a grid's `value`. It stands for that value everywhere else."""

    value: Any

    def __new__(cls, name: str, value: Any = None) -> Self:
        self = super().__new__(cls, name)
        self.value = value
        return self


def without_names(point: dict[str, Any]) -> dict[str, Any]:
    """The keywords as the user's function gets them."""
    return {name: x.value if isinstance(x, Named) else x for name, x in point.items()}


def readable(keyword: str, values: list[Any]) -> list[Any]:
    """The values, but with a function's name or else a number for any with no text of its own."""
    distinct = list({id(x): x for x in values}.values())
    own = [getattr(x, "__name__", "") for x in distinct]
    names = {
        id(x): name if name.isidentifier() and own.count(name) == 1 else f"{keyword} {place}"
        for place, (x, name) in enumerate(zip(distinct, own, strict=True))
        if is_brief(x) or (" at 0x" in repr(x) and not isinstance(x, str))
    }
    # Of a value that is no number or string, a store keeps only the text.
    stored = {id(x): x["repr"] for x in distinct if isinstance(x, dict) and list(x) == ["repr"]}
    return [names.get(id(x), stored.get(id(x), x)) for x in values]
