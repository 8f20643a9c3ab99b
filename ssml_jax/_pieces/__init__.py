"""The only reader of jaxprs, which are JAX's records of traced computations.

It hashes a computation, cuts it into pieces, and estimates what they cost. The rest of the library
uses only the names here, so a change in JAX's records is mended in this folder alone.
"""

from ssml_jax._pieces.casts import refresh_casts
from ssml_jax._pieces.costs import calls_lapack, diverges, largest_bytes, work
from ssml_jax._pieces.fingerprint import Fingerprint, digest
from ssml_jax._pieces.graph import KEY, Graph, Piece, Sources, Value
from ssml_jax._pieces.memory import Footprint
from ssml_jax._pieces.reading import count_steps, needs_tree_reductions
from ssml_jax._pieces.recording import Recording

__all__ = [
    "KEY",
    "Fingerprint",
    "Footprint",
    "Graph",
    "Piece",
    "Recording",
    "Sources",
    "Value",
    "calls_lapack",
    "count_steps",
    "digest",
    "diverges",
    "largest_bytes",
    "needs_tree_reductions",
    "refresh_casts",
    "work",
]
