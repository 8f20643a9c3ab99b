"""The quadratic form Q = sum_ij a_ij <X_i, X_j> in a Hilbert space (Chen and Yang, Section 2).

`matrix` is the (n, n) A, and `spectrum` holds the (p,) eigenvalues of the operator Gamma.
"""

import jax.numpy as jnp
from jax import Array

from ssml_jax._boundary.casts import ArrayLike, as_floats
from ssml_jax._boundary.checks import check_choice, check_shape
from ssml_jax._boundary.jit import compiled
from ssml_jax._kernels.factorisations import eigh
from ssml_jax._kernels.guards import only_if

_FORMS = ("two_sided", "upper", "off_diagonal", "trace")


def _checked(matrix: ArrayLike, spectrum: ArrayLike) -> tuple[Array, Array]:
    matrix, spectrum = as_floats(matrix, spectrum)
    check_shape("matrix", matrix, "points", "points")
    check_shape("matrix", matrix, len(matrix), len(matrix))
    check_shape("spectrum", spectrum, "terms")
    return (matrix + matrix.T) / 2, only_if((spectrum >= 0).all(), spectrum)


@compiled()
def quadratic_form_mean(matrix: ArrayLike, spectrum: ArrayLike) -> Array:
    """E Q = tr A tr Gamma, for independent centred X_i with covariance Gamma (Theorem 2.8).

    Args:
        matrix: (n, n) A, in the quadratic form Q = sum a_ij <X_i, X_j>.
        spectrum: (p,) the eigenvalues of Gamma, the covariance of each X_i.

    >>> float(quadratic_form_mean(jnp.eye(3), [1.0, 0.5]))
    4.5
    """
    matrix, spectrum = _checked(matrix, spectrum)
    return jnp.trace(matrix) * spectrum.sum()


@compiled()
def quadratic_form_variance(matrix: ArrayLike, spectrum: ArrayLike) -> Array:
    """Var Q = 2 ||A||_HS^2 ||Gamma||_HS^2, for Gaussians and A's symmetric part (Section 2.2).

    Args:
        matrix: (n, n) A, in the quadratic form Q = sum a_ij <X_i, X_j>.
        spectrum: (p,) the eigenvalues of Gamma, the covariance of each X_i.

    >>> round(float(quadratic_form_variance(jnp.eye(3), [1.0, 0.5])), 3)
    7.5
    """
    matrix, spectrum = _checked(matrix, spectrum)
    return 2 * jnp.square(matrix).sum() * jnp.square(spectrum).sum()


@compiled("form")
def hanson_wright_bound(
    t: ArrayLike,
    matrix: ArrayLike,
    spectrum: ArrayLike,
    *,
    form: str = "two_sided",
    constant: ArrayLike = 0.125,
    psi_norm: ArrayLike = 1.0,
) -> Array:
    """A tail bound of the form 2 exp(-C min(t^2 / v^2, t / b)) (Chen and Yang, Section 2.2).

    v = L^2 ||Gamma||_HS ||A||_HS and b = L^2 ||Gamma||_op ||A||_op. The bound can exceed 1.

    Args:
        t: Deviations, of any shape.
        matrix: (n, n) A. Only its symmetric part matters.
        spectrum: (p,) Gamma's eigenvalues.
        form: "two_sided" bounds P(|Q - E Q| >= t), under Assumption 2.7 (Theorem 2.8). "upper"
            bounds P(Q >= L^2 tr A tr Gamma + t), and is NaN if some a_ii < 0 (Theorem 2.6).
            "off_diagonal" bounds the upper tail of the terms i != j, and has no factor 2
            (Proposition 2.5). "trace" is the weaker bound on the terms i = j, with tr Gamma for
            both of its norms (equation 2.5).
        constant: C. The paper leaves it unknown. 1/8 is valid for Gaussians, and 1/6 is not.
        psi_norm: L, the sub-Gaussian norm, which is 1 for N(0, Gamma).

    >>> round(float(hanson_wright_bound(100.0, jnp.eye(9), [1.0, 1.0])), 6)
    7e-06
    """
    check_choice("form", form, _FORMS)
    matrix, spectrum = _checked(matrix, spectrum)
    t, constant, psi_norm = (jnp.asarray(x, matrix.dtype) for x in (t, constant, psi_norm))
    diagonal = jnp.diag(jnp.diag(matrix))
    matrix = {"off_diagonal": matrix - diagonal, "trace": diagonal}.get(form, matrix)
    spectrum = psi_norm**2 * (spectrum.sum(keepdims=True) if form == "trace" else spectrum)
    v = jnp.linalg.norm(matrix) * jnp.linalg.norm(spectrum)
    b = jnp.abs(eigh(matrix)[0]).max() * spectrum.max()
    exponent = jnp.where(t <= 0, 0, jnp.minimum(jnp.square(t / v), t / b))
    bound = (1 if form == "off_diagonal" else 2) * jnp.exp(-constant * exponent)
    return only_if((diagonal >= 0).all(), bound) if form == "upper" else bound
