"""The only reader of jaxprs, which are JAX's records of traced computations.

It hashes a computation, cuts it into pieces, and estimates what they cost. The rest of the library
uses only the names here, so a change in JAX's records is mended in this folder alone.
"""

from ssml_jax.montecarlo.engine.pieces.costs import calls_lapack, diverges, largest_bytes, work
from ssml_jax.montecarlo.engine.pieces.fingerprint import Fingerprint, digest
from ssml_jax.montecarlo.engine.pieces.graph import KEY, Graph, Piece, Sources, Value
from ssml_jax.montecarlo.engine.pieces.memory import Footprint
from ssml_jax.montecarlo.engine.pieces.reading import needs_tree_reductions
from ssml_jax.montecarlo.engine.pieces.recording import Recording
