"""softmax, log_softmax and logsumexp under SciPy's names. The `nn` suite takes the same code much further."""

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.nn._rows import Axis
from jax_conformance.suites.nn._softmax import DEFAULT, Call, derivatives_of, values_of

MODULE, SHAPE = "jax.scipy.special", (12, 18, 20)
FUNCTIONS = ["softmax", "log_softmax", "logsumexp"]


@harnesses(
    FUNCTIONS,
    # Unlike those of `jax.nn`, all three work along every axis by default.
    grid(dtype=["float32"]),
    grid(dtype=["float32"], primitive=["softmax", "log_softmax"], axis=[1]),
    grid(dtype=["float32"], primitive=["logsumexp"], axis=[1], b=["full"], return_sign=[True]),
    grid(dtype=["float64"], axis=[(0, 2)], tier="full"),
)
def values(
    primitive: str, dtype: str, axis: Axis | str = DEFAULT, b: str | None = None, return_sign: bool = False
) -> Harness:
    return values_of(Call(MODULE, primitive, dtype, SHAPE, axis, b=b, return_sign=return_sign))


@harnesses(
    FUNCTIONS,
    grid(dtype=["float32"], primitive=["logsumexp"], b=["full"], tier="full"),
    grid(dtype=["float32"], tier="full"),
    aspect="derivatives",
)
def derivatives(primitive: str, dtype: str, b: str | None = None) -> Harness:
    return derivatives_of(Call(MODULE, primitive, dtype, SHAPE, axis=1, b=b))
