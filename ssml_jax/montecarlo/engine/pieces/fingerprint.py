"""What a jaxpr computes, in a form that can be hashed and compared."""

import functools
import hashlib
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, primitives


def digest(parts: Iterable[bytes]) -> str:
    """One hash of a sequence."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


@dataclass(frozen=True)
class Fingerprint:
    """A computation, whatever its variables and functions are called.

    Attributes:
        code: A hash of everything but the floating constants.
        floats: A hash of each of those constants, in order.
        opaque: Whether it calls Python, or holds a user's rule for `vmap` or another object that
            cannot be read.
    """

    code: str
    floats: tuple[bytes, ...]
    opaque: bool

    @property
    def constants(self) -> str:
        """One hash of the floating constants."""
        return hashlib.sha256(b"".join(self.floats)).hexdigest()


_known: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()
_spelt = functools.cache(str)  # NumPy's str(dtype) is slow.


def _body_fingerprint(jaxpr: Any) -> Fingerprint:
    """The fingerprint of a jaxpr's equations, without the arrays that it closes over."""
    if jaxpr not in _known:
        reader = _Reader()
        reader.read_body(jaxpr)
        _known[jaxpr] = reader.result()
    return _known[jaxpr]


def fingerprint(jaxpr: Any) -> Fingerprint:
    """The fingerprint of a jaxpr, which is the same in every process and on every backend."""
    if not isinstance(jaxpr, ClosedJaxpr):  # In later versions of JAX, every jaxpr is closed.
        return _body_fingerprint(jaxpr)
    reader = _Reader()
    reader.include(_body_fingerprint(jaxpr.jaxpr))
    for constant in jaxpr.consts:
        reader.read_array(constant)
    return reader.result()


def _has_users_rule(equation: Any) -> bool:
    """Whether a step has a `custom_vmap` rule from outside the library, which a sweep may run."""
    if equation.primitive.name != "custom_vmap_call":
        return False
    file = equation.params["call"].jaxpr.debug_info.func_filename
    return not Path(file or "").is_relative_to(Path(__file__).parents[3])


class _Reader:
    """Collects the words and the floats of a jaxpr."""

    def __init__(self) -> None:
        self._words: list[str] = []
        self._floats: list[bytes] = []
        self._opaque = False

    def result(self) -> Fingerprint:
        return Fingerprint(
            digest(["\0".join(self._words).encode()]), (*self._floats,), self._opaque
        )

    def read_body(self, jaxpr: Jaxpr) -> None:
        numbers: dict[Any, int] = {}

        def mention(variables: Iterable[Any]) -> None:
            for v in variables:
                if isinstance(v, Literal):
                    self.read_array(v.val)
                number = -1 if isinstance(v, Literal) else numbers.setdefault(v, len(numbers))
                dtype = _spelt(getattr(v.aval, "dtype", ""))
                self._words.append(f"{number}{dtype}{getattr(v.aval, 'shape', '')}")
            self._words.append(";")

        mention([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            self._words.append(name)
            if name.startswith("random_"):  # Its draws depend on a setting that it was traced with.
                with equation.ctx.manager:
                    self._words.append(str(jax.config.values["jax_threefry_partitionable"]))
            mention([*equation.invars, *equation.outvars])
            self._opaque |= "callback" in equation.params or _has_users_rule(equation)
            for key, value in sorted(equation.params.items()):
                # A piece is never differentiated, and a function's name changes no value.
                rule = name.startswith("custom_") and (
                    callable(value) or key.endswith(("rule", "fun", "thunk", "bwd"))
                )
                if not rule and (equation.primitive, key) != (primitives.jit_p, "name"):
                    self._words.append(key)
                    self.read(value)
        mention(jaxpr.outvars)

    def include(self, inner: Fingerprint) -> None:
        self._words.append(inner.code)
        self._floats += inner.floats
        self._opaque |= inner.opaque

    def read(self, value: Any) -> None:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            self.include(fingerprint(value))
        elif isinstance(value, np.ndarray | jax.Array):
            self.read_array(value)
        elif hasattr(value, "key_shape"):  # A kind of random key.
            self._words.append(value.name)
        elif isinstance(value, tuple | list | frozenset):
            self._words.append(f"({len(value)}")
            for entry in sorted(value, key=repr) if isinstance(value, frozenset) else value:
                self.read(entry)
        else:
            text, address, _ = repr(value).partition(" at 0x")
            self._words.append(text)
            self._opaque |= bool(address)

    def read_array(self, x: Any) -> None:
        is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        x = np.asarray(jax.random.key_data(x) if is_key else x)
        if jnp.issubdtype(x.dtype, jnp.inexact):
            x = x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)
            self._floats.append(hashlib.sha256(x.tobytes()).digest())
        else:
            self._words.append(digest([x.tobytes()]))
