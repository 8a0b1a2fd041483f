"""softmax, log_softmax, logsumexp and logmeanexp: values, and derivatives to second order."""

from dataclasses import replace
from functools import partial

import jax

from jax_conformance import Harness, dtypes, grid, harnesses
from jax_conformance.suites.nn._judging import Shape
from jax_conformance.suites.nn._rows import Axis
from jax_conformance.suites.nn._softmax import DEFAULT, REDUCTIONS, Call, derivatives_of, values_of

MAIN = ["softmax", "log_softmax", "logsumexp"]
ALL = [*MAIN, "logmeanexp"]
BASE, LONG, CUBE = (112, 37), (3, 4099), (12, 18, 20)
# Both axes divide among the shards.
EVEN = (64, 68)
# Past the largest float16, as a vocabulary can be.
VOCABULARY = (2, 70001)

single = partial(grid, dtype=["float32"])
logsumexp = partial(single, primitive=["logsumexp"])


@harnesses(
    ALL,
    single(primitive=["softmax"], where=["full"], tier="smoke"),
    single(axis=[DEFAULT]),
    single(shape=[CUBE], axis=[(0, 2)], where=["shared"]),
    grid(dtype=["float16"], primitive=MAIN, where=["full"]),
    grid(dtype=["float64"], primitive=MAIN, shape=[(131, 33)], axis=[0]),
    grid(dtype=["float32", "bfloat16"], primitive=MAIN, shape=[LONG]),
    single(primitive=["softmax"], scale=[0.4472]),
    single(primitive=["softmax"], shape=[EVEN], variant=["sharded"], layout=["xy"]),
    single(primitive=["softmax"], variant=["grad"]),
    single(primitive=["logmeanexp"], shape=[CUBE], axis=[1], keepdims=[True]),
    logsumexp(b=["full"], return_sign=[False, True]),
    logsumexp(b=["shared"], where=["full"], return_sign=[True], axis=[0], keepdims=[True]),
    logsumexp(dtype=["complex64"]),
    logsumexp(return_sign=[True], tier="full"),
    single(primitive=MAIN, scale=[0.4472], tier="full"),
    grid(dtype=dtypes.FLOAT, shape=[LONG], where=["full"], tier="full"),
    grid(dtype=dtypes.HALF, shape=[VOCABULARY], tier="full"),
    single(primitive=MAIN, shape=[(5, 1), (0, 3), (33, 128), (33, 129), (1031, 3)], tier="full"),
    single(primitive=MAIN, shape=[CUBE], axis=[None, -2, (1, 2)], tier="full"),
    logsumexp(shape=[(3, 0)], tier="full"),
    single(primitive=MAIN, variant=["eager", "vmap", "export"], where=["full"], tier="full"),
    single(variant=["grad"], tier="full"),
    single(shape=[EVEN], variant=["sharded"], layout=["xy"], where=["full"], tier="full"),
    logsumexp(dtype=dtypes.INEXACT, b=["full"], return_sign=[True], tier="full"),
    logsumexp(dtype=["complex128"], b=["full"], tier="full"),
)
def values(
    primitive: str,
    dtype: str,
    variant: str,
    shape: Shape = BASE,
    axis: Axis | str = -1,
    where: str | None = None,
    b: str | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    scale: float | None = None,
) -> Harness:
    call = Call(
        "jax.nn",
        primitive,
        dtype,
        shape,
        axis=axis,
        where=where,
        b=b,
        keepdims=keepdims,
        return_sign=return_sign,
        scale=scale,
    )
    return values_of(call, variant)


@harnesses(
    ALL,
    single(primitive=MAIN, shape=[CUBE], axis=[(0, 2)]),
    single(where=["full"]),
    logsumexp(b=["full"], return_sign=[True]),
    grid(dtype=[*dtypes.HALF, "float64"], primitive=MAIN, tier="full"),
    grid(dtype=["float32", "float16"], primitive=MAIN, shape=[(3, 1031), VOCABULARY], tier="full"),
    single(primitive=["softmax"], where=["full"], axis=[0], custom_jvp=[True], tier="full"),
    single(primitive=REDUCTIONS, shape=[CUBE], axis=[1], where=["shared"], keepdims=[True], tier="full"),
    single(primitive=["softmax"], variant=["vmap"], where=["full"], tier="full"),
    single(primitive=MAIN, shape=[EVEN], variant=["sharded"], layout=["xy"], tier="full"),
    logsumexp(dtype=["complex64"], b=[None, "full"], tier="full"),
    logsumexp(b=["full"], where=["full"], tier="full"),
    aspect="derivatives",
)
def derivatives(
    primitive: str,
    dtype: str,
    shape: Shape = BASE,
    axis: Axis = -1,
    where: str | None = None,
    b: str | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    custom_jvp: bool = False,
) -> Harness:
    harness = derivatives_of(
        Call(
            "jax.nn",
            primitive,
            dtype,
            shape,
            axis=axis,
            where=where,
            b=b,
            keepdims=keepdims,
            return_sign=return_sign,
        )
    )
    # The flag selects a second implementation, with a rule of its own.
    return replace(harness, context=lambda backend: jax.softmax_custom_jvp(True)) if custom_jvp else harness
