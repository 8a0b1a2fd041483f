"""The multivariate members of `jax.scipy.stats`.

A log-density is a sum, which is judged by the size of its terms. A density is judged through its logarithm.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy
import numpy as np
from numpy.random import Generator
from scipy import special, stats

from jax_conformance import Derivative, Harness, Ulp, dtypes, grid, harnesses
from jax_conformance.harness.semantics.registry import excess

Function = Callable[..., Any]

ULPS = 32
POINTS, CLASSES = 9, 4


def _grids(logarithm: str, *, forms: list[str], grad_forms: list[str]) -> list[Any]:
    """The standard tier differentiates only the first of `grad_forms`."""
    return [
        grid(primitive=[logarithm], dtype=["float32"], form=forms),
        grid(primitive=[logarithm], dtype=["float32"], form=[grad_forms[0]], variant=["grad"]),
        grid(dtype=["float32", "float64"], form=forms, tier="full"),
        grid(
            primitive=[logarithm],
            dtype=["float32", "float64"],
            form=grad_forms,
            variant=["grad"],
            tier="full",
        ),
    ]


def _harness(
    method: str, dtype: str, fn: Function, draws: dict[str, Function], terms: Function, parts: Sequence[str]
) -> Harness:
    """`terms(*args)` gives the terms of the log-density, along the first axis. They are built on `parts`."""
    parts = parts if method.startswith("log") else [*parts, "exp"]

    def reference(*args: np.ndarray) -> Any:
        log = terms(*args).sum(0)
        return log if method.startswith("log") else np.exp(log)

    def scale(*args: np.ndarray) -> Any:
        size = 1 + np.abs(np.nan_to_num(terms(*args), neginf=0)).sum(0)
        return size if method.startswith("log") else size * reference(*args)

    def arguments(draw: Function, rng: Generator) -> tuple[np.ndarray, ...]:
        args = map(np.asarray, draw(rng))
        return tuple(dtypes.cast(arg, dtype if arg.dtype.kind == "f" else "int32") for arg in args)

    return Harness(
        fn=fn,
        inputs={name: partial(arguments, draw) for name, draw in draws.items()},
        reference=reference,
        tolerance=Ulp(ULPS + sum(excess(part, dtype) for part in parts), signed_zero=False, scale=scale),
        context=lambda backend: jax.default_matmul_precision("highest"),
    )


def _shares(rng: Generator, *shape: int) -> np.ndarray:
    """Multiples of 1/1024, so that they add up to exactly 1 along the last axis."""
    return (32 + rng.multinomial(1024 - 32 * CLASSES, rng.dirichlet(np.ones(CLASSES), shape))) / 1024


def dirichlet_terms(x: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    x = x if len(x) == len(alpha) else np.vstack([x, 1 - x.sum(0)])
    constants = np.append(-special.gammaln(alpha), special.gammaln(alpha.sum()))
    return np.vstack([special.xlogy(alpha[:, None] - 1, x), np.outer(constants, np.ones(x.shape[1]))])


@harnesses(
    ["dirichlet.logpdf", "dirichlet.pdf"],
    *_grids("dirichlet.logpdf", forms=["whole", "last_implied"], grad_forms=["last_implied"]),
)
def dirichlet(primitive: str, dtype: str, form: str, variant: str) -> Harness:
    def draw(low: float, high: float, rng: Generator) -> tuple[np.ndarray, ...]:
        x = _shares(rng, POINTS).T
        return x if form == "whole" else x[:-1], np.exp2(rng.uniform(low, high, CLASSES))

    def on_the_boundary(rng: Generator, shape: float) -> tuple[np.ndarray, ...]:
        """The density is infinite, finite or zero, as the empty class's shape is below, at or above 1."""
        x = _shares(rng, POINTS).T
        x[:2] = 0 * x[0], x[0] + x[1]
        return x if form == "whole" else x[:-1], np.array([shape, *rng.uniform(1, 3, CLASSES - 1)])

    method = primitive.partition(".")[2]
    boundary = {
        f"boundary_{name}": partial(on_the_boundary, shape=x)
        for name, x in (("low", 0.5), ("one", 1.0), ("high", 2.0))
    }
    octaves = {"central": (-1, 3), "small_shape": (-4, -1), "large_shape": (4, 9), "flat": (0, 0)}
    return _harness(
        method,
        dtype,
        lambda *args: getattr(jax.scipy.stats.dirichlet, method)(*args),
        {
            **{name: partial(draw, *ends) for name, ends in octaves.items()},
            **({} if "grad" in variant else boundary),
        },
        dirichlet_terms,
        ["log", "lgamma"],
    )


def multinomial_terms(x: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    orders = np.where(x.sum(-1) == n, special.gammaln(n + 1.0), -np.inf)
    return np.concatenate([special.xlogy(x, p).T, -special.gammaln(x + 1.0).T, orders[None]])


@harnesses(
    ["multinomial.logpmf", "multinomial.pmf"],
    *_grids("multinomial.logpmf", forms=["single", "batch"], grad_forms=["single"]),
)
def multinomial(primitive: str, dtype: str, form: str, variant: str) -> Harness:
    def draw(n: int, rng: Generator, surplus: int = 0, empty_class: bool = False) -> tuple[Any, ...]:
        p = np.array([0.5, 0, 0.125, 0.375]) if empty_class else _shares(rng)
        return rng.multinomial(n, p, POINTS if form == "batch" else None), n + surplus, p

    method = primitive.partition(".")[2]
    draws: dict[str, Function] = {"few": partial(draw, 7), "many": partial(draw, 900)}
    if variant != "grad":
        draws["no_trials"] = partial(draw, 0)
        draws["empty_class"] = partial(draw, 7, empty_class=True)
        draws["wrong_total"] = partial(draw, 7, surplus=1)
    return _harness(
        method,
        dtype,
        lambda *args: getattr(jax.scipy.stats.multinomial, method)(*args),
        draws,
        multinomial_terms,
        ["log", "lgamma"],
    )


def _symmetric(cov: Any) -> Any:
    """A derivative may then take any direction."""
    return (cov + cov.mT) / 2 if cov.ndim else cov


def normal_terms(x: np.ndarray, mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
    size, gap = mean.shape[-1], x - mean
    cov = _symmetric(cov) if cov.ndim else cov * np.eye(size)
    distance = (gap * np.linalg.solve(cov, gap[..., None])[..., 0]).sum(-1)
    return -np.array(np.broadcast_arrays(distance, np.linalg.slogdet(cov)[1], size * np.log(2 * np.pi))) / 2


@harnesses(
    ["multivariate_normal.logpdf", "multivariate_normal.pdf"],
    *_grids(
        "multivariate_normal.logpdf",
        forms=["matrix", "batch", "scalar"],
        grad_forms=["matrix", "batch", "scalar"],
    ),
)
def multivariate_normal(primitive: str, dtype: str, form: str) -> Harness:
    size = 5
    batch = (POINTS,) if form == "batch" else ()

    def draw(rng: Generator, scale: float, deviations: float) -> tuple[Any, ...]:
        axes = np.linalg.qr(rng.normal(size=(*batch, size, size))).Q
        cov = rng.uniform(1, 4) if form == "scalar" else (axes * np.linspace(1, 4, size)) @ axes.mT
        mean = rng.normal(size=(*batch, size))
        return scale * (mean + deviations * rng.normal(size=(POINTS, size))), scale * mean, scale**2 * cov

    method = primitive.partition(".")[2]
    return _harness(
        method,
        dtype,
        lambda x, mean, cov: getattr(jax.scipy.stats.multivariate_normal, method)(x, mean, _symmetric(cov)),
        # At these scales the determinant is out of float32's range.
        {
            "central": partial(draw, scale=1, deviations=1),
            "far": partial(draw, scale=1, deviations=100),
            "small_scale": partial(draw, scale=2.0**-20, deviations=1),
            "large_scale": partial(draw, scale=2.0**20, deviations=1),
        },
        normal_terms,
        ["log"],
    )


# Each takes JAX's estimate or SciPy's, and some points.
KERNEL_CALLS: dict[str, Function] = {
    "logpdf": lambda kde, x: kde.logpdf(x),
    "pdf": lambda kde, x: kde.pdf(x),
    "evaluate": lambda kde, x: kde.evaluate(x),
    "integrate_gaussian": lambda kde, x: kde.integrate_gaussian(x[:, 0], 2 * kde.covariance),
    "integrate_kde": lambda kde, x: kde.integrate_kde(type(kde)(x)),
    "integrate_box_1d": lambda kde, x: kde.integrate_box_1d(x[0, 0] - 1, x[0, 0] + 1),
}


@harnesses(
    [f"gaussian_kde.{method}" for method in KERNEL_CALLS],
    grid(primitive=["gaussian_kde.logpdf"], dtype=["float32"], bandwidth=["scott"], weighted=[True]),
    grid(dtype=["float32", "float64"], bandwidth=["silverman"], weighted=[True], tier="full"),
    grid(
        primitive=["gaussian_kde.logpdf"],
        dtype=["float32"],
        bandwidth=["scott", 0.75],
        weighted=[False],
        variant=["jit", "grad"],
        tier="full",
    ),
)
def kernel_estimate(primitive: str, dtype: str, bandwidth: str | float, weighted: bool) -> Harness:
    method = primitive.partition(".")[2]
    size = 1 if method == "integrate_box_1d" else 2
    samples = 40

    def estimate(module: Any, data: Any, weights: Any, x: Any) -> Any:
        return KERNEL_CALLS[method](module.gaussian_kde(data, bandwidth, weights if weighted else None), x)

    def draw(reach: float, rng: Generator) -> tuple[np.ndarray, ...]:
        def cloud(count: int) -> np.ndarray:
            """Uncorrelated before it is sheared, so that its covariance is well conditioned for any seed."""
            noise = rng.normal(size=(count, size))
            white = np.linalg.qr(noise - noise.mean(0)).Q.T * np.sqrt(count)
            return np.asarray(np.array([[1, 0], [0.5, 1]])[:size, :size] @ white)

        args = cloud(samples), rng.uniform(0.5, 2, samples), reach * cloud(POINTS)
        return tuple(dtypes.cast(arg, dtype) for arg in args)

    def scale(*args: np.ndarray) -> Any:
        value = np.abs(estimate(stats, *args))
        return 1 + value if method == "logpdf" else value * (1 + np.abs(np.log(value)))

    reaches = {"central": 0.5, "far": 40} if method == "logpdf" else {"central": 0.5}
    # The bandwidth is a power of the number of samples.
    inherited = sum(excess(part, dtype) for part in ("pow", "exp", "log"))
    return Harness(
        fn=lambda *args: jnp.asarray(estimate(jax.scipy.stats, *args)),
        inputs={name: partial(draw, reach) for name, reach in reaches.items()},
        reference=lambda *args: np.asarray(estimate(stats, *args)),
        # The covariance is a sum over the samples, and is then inverted and factored.
        tolerance=Ulp(2 * ULPS + inherited, scale=scale),
        derivative=Derivative(tolerance=256),
        context=lambda backend: jax.default_matmul_precision("highest"),
    )
