"""Samplers of vectors and matrices, judged by their constraints and by scalars whose laws are known."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator
from scipy import linalg, stats

from jax_conformance import Harness, Measure, Spec, at_most, dtypes, grid, harnesses, holds
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.suites.random._keys import DEFAULT, flags
from jax_conformance.suites.random.samplers._arguments import (
    fits,
    given,
    key_data,
    keyed,
    keywords_of,
    sampler_harness,
    wrap,
)
from jax_conformance.suites.random.samplers._elementwise import Shape
from jax_conformance.suites.random.samplers._laws import Root, Table, TwoSided
from jax_conformance.suites.random.samplers._statistics import judge
from jax_conformance.suites.random.samplers._streams import QUICK_IMPL, Source, rejection_logarithms, stream

DRAWS = 2**15 + 3
# Vectors of gammas are slow, and the more so where JAX draws them one after another.
GAMMA_DRAWS = {DEFAULT: 2**13 + 3, QUICK_IMPL: 2**8 + 3}
# How many of the first vectors are recomputed on the host.
COMPARED = 256
# One draw alone, and a batch on several axes that is small enough to be recomputed whole.
BATCHES = [(), (2, 1, 5, 3)]
# LAPACK's threshold for a factorisation, in units of n · eps.
FACTORISATION = 30


def _inputs(regions: dict[str, Sequence[Any]], dtype: str, impl: str) -> dict[str, Any]:
    return {
        name: keyed(*(dtypes.cast(each, dtype) for each in parameters), impl=impl)
        for name, parameters in regions.items()
        if all(fits(each, dtype) for each in parameters)
    }


def check_complex_normal(draws: np.ndarray, dtype: str) -> Iterator[Measure]:
    real = dtypes.real_of(dtype)
    for name, part in {"real part": draws.real, "imaginary part": draws.imag}.items():
        yield from judge(part, stats.norm(scale=0.5**0.5), real, of=name)
    yield from judge(
        np.angle(draws), stats.uniform(-np.pi, 2 * np.pi), real, abs_error=dtypes.eps(real), of="angle"
    )


@harnesses(
    "normal",
    grid(dtype=dtypes.COMPLEX),
    grid(dtype=dtypes.COMPLEX, mode=["high", "highest"], tier="full"),
    aspect="complex",
)
def complex_normal(dtype: str, mode: str | None = None) -> Harness:
    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        yield from check_complex_normal(draws, dtype)
        source = Source.whole(args[0], draws.shape, dtypes.real_of(dtype))
        for part, expected in zip(
            (draws.real, draws.imag), source.complex_normal(mode or "low"), strict=True
        ):
            yield stream(part, expected, source.places)

    return sampler_harness(
        fn=lambda data: jax.random.normal(wrap(data), (DRAWS,), dtype, **given(mode=mode)),
        inputs={"ordinary": keyed()},
        check=check,
        returns=Spec(dtype, (DRAWS,)),
        requires=keywords_of("normal", given(mode=mode)),
    )


@harnesses("lognormal", grid(dtype=["complex64"]), grid(dtype=dtypes.COMPLEX, tier="full"), aspect="complex")
def complex_lognormal(dtype: str) -> Harness:
    """At this sigma the angle never wraps, so the logarithm gives the normal draw back."""
    return sampler_harness(
        fn=lambda data, sigma: jax.random.lognormal(wrap(data), sigma, (DRAWS,), dtype),
        inputs={"ordinary": keyed(np.array(0.25, dtypes.real_of(dtype)))},
        check=lambda args, draws: check_complex_normal(np.log(draws) / args[1], dtype),
        returns=Spec(dtype, (DRAWS,)),
    )


def check_multivariate_normal(draws: np.ndarray, mean: Any, cov: Any, dtype: str) -> Iterator[Measure]:
    """Every projection is normal. Those on the axes and the eigenvectors tell a wrong factor from a right."""
    size, (variances, eigenvectors) = len(mean), np.linalg.eigh(cov)
    abs_error = size * dtypes.eps(dtype) * np.abs(draws).max()
    # A factorisation may be that of a matrix this far from the given one.
    noise = FACTORISATION * size * dtypes.eps(dtype) * variances[-1]
    directions = {"coordinate": np.eye(size), "eigenvector": eigenvectors.T}
    for name, vectors in directions.items():
        for number, vector in enumerate(vectors):
            projected, variance = (draws - mean) @ vector, vector @ cov @ vector
            if variance > noise:
                yield from judge(
                    projected,
                    stats.norm(scale=variance**0.5),
                    dtype,
                    abs_error=abs_error,
                    of=f"{name} {number}",
                )
            else:
                yield at_most(
                    "support",
                    np.abs(projected),
                    abs_error + 10 * noise**0.5,
                    lambda _: "left the range of cov",
                )


def _covariance(rng: Generator, variances: Sequence[float]) -> np.ndarray:
    rotation = np.linalg.qr(rng.standard_normal((len(variances),) * 2))[0]
    return np.asarray(rotation * variances @ rotation.T)


@harnesses(
    "multivariate_normal",
    grid(dtype=["float32"], tier="smoke"),
    grid(dtype=["float32"], method=["svd", "eigh"]),
    grid(dtype=["float64"]),
    grid(dtype=["float64"], method=["svd", "eigh"], tier="full"),
    grid(dtype=["float32"], variant=["vmap"], tier="full"),
)
def multivariate_normal(dtype: str, method: str = "cholesky") -> Harness:
    size, spread = 3, np.array([4, 1, 0.25])
    spectra = {
        "ordinary": spread,
        "equal": np.ones(size),
        "uneven": spread**2,
        "small": spread * 1e-30,
        "large": spread * 1e30,
    }
    if method != "cholesky":
        spectra |= {f"singular#{number}": np.array([4.0, 1.0, 0.0]) for number in range(1, 5)}

    def arguments(variances: Any, rng: Generator) -> tuple[np.ndarray, ...]:
        cov = _covariance(rng, variances)
        mean = rng.standard_normal(size) * variances[0] ** 0.5
        return key_data(rng), mean.astype(dtype), ((cov + cov.T) / 2).astype(dtype)

    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        key, mean, cov = args
        yield from check_multivariate_normal(draws, mean, cov, dtype)
        if (condition := np.linalg.cond(cov)) < 1e3:
            normals = Source.whole(key, (COMPARED, size), dtype).normal()
            white = linalg.solve_triangular(
                np.linalg.cholesky(cov), (draws[:COMPARED] - mean).T, lower=True
            ).T
            if method != "cholesky":
                # Any other factor is the Cholesky factor times a rotation.
                white, normals = np.linalg.norm(white, axis=1), normals.square().total().sqrt()
            slack = FACTORISATION * size * dtypes.eps(dtype) * condition
            yield stream(
                white, Interval(normals.low - slack, normals.high + slack, dtype), np.arange(white.size)
            )

    return sampler_harness(
        fn=lambda data, mean, cov: jax.random.multivariate_normal(
            wrap(data), mean, cov, (DRAWS,), dtype, method
        ),
        inputs={name: partial(arguments, variances) for name, variances in spectra.items()},
        check=check,
        returns=Spec(dtype, (DRAWS, size)),
        context=flags(jax_default_matmul_precision="highest"),
    )


def check_dirichlet(draws: np.ndarray, alpha: np.ndarray, dtype: str) -> Iterator[Measure]:
    """A share, and the sum of two shares, is beta distributed."""
    yield at_most("sum", np.abs(draws.sum(1) - 1) / dtypes.eps(dtype), len(alpha) + 2)
    of_gammas = partial(judge, logarithms=rejection_logarithms(*alpha))
    for number, own in enumerate(alpha):
        law = stats.beta(own, np.delete(alpha, number).sum())
        yield from of_gammas(draws[:, number], law, dtype, of=f"share {number}")
    law = stats.beta(alpha[:2].sum(), alpha[2:].sum())
    yield from of_gammas(
        draws[:, :2].sum(1), law, dtype, abs_error=4 * dtypes.eps(dtype), of="shares 0 and 1"
    )


def dirichlet_stream(source: Source, alpha: Interval) -> Interval:
    logs = source.loggamma(alpha)
    largest = Interval(logs.low.max(1, keepdims=True), logs.high.max(1, keepdims=True), source.dtype)
    terms = (logs - largest).exp()
    return terms / terms.total()[:, None]


@harnesses(
    "dirichlet",
    grid(dtype=["float32"], impl=[QUICK_IMPL], tier="smoke"),
    grid(dtype=["float32"]),
    grid(dtype=dtypes.FLOAT, tier="full"),
)
def dirichlet(dtype: str, impl: str = DEFAULT) -> Harness:
    alphas = {
        "ordinary": [0.5, 1, 2.5, 6],
        "small": [1e-3, 2e-3, 1e-3, 4e-3],
        "large": [1e4, 2e4, 5e3, 1e4],
        "ladder": [15, 80, 400, 2000],
        "lopsided": [0.05, 1, 30, 1e3],
    }

    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        key, alpha = args
        yield from check_dirichlet(draws, alpha, dtype)
        source = Source.whole(key, (COMPARED, len(alpha)), dtype, impl)
        yield stream(draws[:COMPARED], dirichlet_stream(source, source.exactly(alpha)), source.places)

    return sampler_harness(
        fn=lambda data, alpha: jax.random.dirichlet(wrap(data, impl), alpha, (GAMMA_DRAWS[impl],), dtype),
        inputs=_inputs({name: [alpha] for name, alpha in alphas.items()}, dtype, impl),
        check=check,
        returns=Spec(dtype, (GAMMA_DRAWS[impl], 4)),
    )


def check_ball(draws: np.ndarray, p: float, dtype: str) -> Iterator[Measure]:
    """In d dimensions P(radius ≤ r) = r^d, and a coordinate's |x|^p is Beta(1/p, 1 + (d - 1)/p)."""
    d = draws.shape[1]
    radii = np.linalg.norm(draws, p, axis=1)
    yield from judge(
        radii, stats.powerlaw(d), dtype, abs_error=(d + 4) * dtypes.eps(dtype) / min(p, 1), of="radius"
    )
    coordinate = TwoSided(Root(stats.beta(1 / p, 1 + (d - 1) / p), p), 0)
    for number in sorted({0, d - 1}):
        yield from judge(draws[:, number], coordinate, dtype, of=f"coordinate {number}")
    axes = min(d, 8)
    orthants = np.where(draws[:, :axes] < 0, 2 ** np.arange(axes), 0).sum(1)
    yield from judge(orthants, Table(np.ones(2**axes)), "int64", of="orthant")


def ball_stream(source: Source, p: Interval, d: int) -> Interval:
    """`source` has one place for each vector."""
    directions, radii = source.split()
    point = directions.vectors(d).generalized_normal(p)
    return point / ((abs(point) ** p).total() + radii.exponential())[:, None] ** (1 / p)


@harnesses(
    "ball",
    grid(dtype=["float32"], d=[3], impl=[QUICK_IMPL], tier="smoke"),
    grid(dtype=["float32"], d=[3]),
    grid(dtype=dtypes.FLOAT, d=[3], tier="full"),
    grid(dtype=["float32"], d=[1, 33], tier="full"),
    grid(dtype=["float32"], d=[3], batch=BATCHES, impl=[QUICK_IMPL], tier="full"),
)
def ball(dtype: str, d: int, impl: str = DEFAULT, batch: Shape | None = None) -> Harness:
    shape = (GAMMA_DRAWS[impl],) if batch is None else batch

    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        draws = draws.reshape(-1, d)
        yield from check_ball(draws, float(args[1]), dtype)
        source = Source.whole(args[0], (min(COMPARED, len(draws)),), dtype, impl)
        expected = ball_stream(source, source.exactly(args[1]), d)
        yield stream(draws[:COMPARED], expected, source.vectors(d).places)

    return sampler_harness(
        fn=lambda data, p: jax.random.ball(wrap(data, impl), d, p, shape, dtype),
        inputs=_inputs({"ordinary": [2], "ordinary#2": [1], "small": [0.5], "large": [50]}, dtype, impl),
        check=check,
        returns=Spec(dtype, (*shape, d)),
    )


def check_orthogonal(tall: np.ndarray, dtype: str) -> Iterator[Measure]:
    """Each column is uniform on a sphere in D real dimensions, where (x + 1)/2 is Beta((D-1)/2, (D-1)/2)."""
    _, rows, columns = tall.shape
    real, is_complex = dtypes.real_of(dtype), dtypes.kind(dtype) == "c"
    unit = rows * dtypes.eps(real)
    yield at_most("orthogonality", np.abs(tall.conj().mT @ tall - np.eye(columns)) / unit, FACTORISATION)
    dimensions = 2 * rows if is_complex else rows
    half = (dimensions - 1) / 2
    for row, column in itertools.product((0, rows - 1), (0, columns - 1)):
        entries, law = tall[:, row, column].real, stats.beta(half, half, loc=-1, scale=2)
        yield from judge(entries, law, real, abs_error=4 * unit, of=f"entry {row}, {column}")
    if rows == columns:
        turns = np.angle(np.linalg.det(tall)) / np.pi
        if is_complex:
            yield from judge(turns, stats.uniform(-1, 2), real, abs_error=unit, of="the determinant's angle")
        else:
            yield from judge(turns, Table([1, 1]), real, of="the determinant's sign")


@harnesses(
    "orthogonal",
    grid(dtype=["float32"], n=[3], m=[3], tier="smoke"),
    grid(dtype=["complex64", "float64"], n=[3], m=[3]),
    grid(dtype=["float32"], n=[2], m=[5]),
    grid(dtype=["float32", "float64", *dtypes.COMPLEX], n=[5, 37], m=[2, 37], tier="full"),
    grid(dtype=["float32"], n=[3], m=[2, None, 5], batch=BATCHES, tier="full"),
)
def orthogonal(dtype: str, n: int, m: int | None, batch: Shape | None = None) -> Harness:
    columns, real = m or n, dtypes.real_of(dtype)
    long, short = max(n, columns), min(n, columns)
    shape = (DRAWS if long < 10 else 2**11 + 3,) if batch is None else batch

    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        tall = (draws.mT if n < columns else draws).reshape(-1, long, short)
        yield from check_orthogonal(tall, dtype)
        # A draw is the Q of a normal matrix Z, so QᴴZ is triangular with a positive diagonal.
        tall = tall[: COMPARED // 4]
        source = Source.whole(args[0], tall.shape, real)
        parts = source.complex_normal() if real != dtype else [source.normal()]
        middles = [(part.low + part.high) / 2 for part in parts]
        normals = middles[0] + 1j * middles[1] if real != dtype else middles[0]
        uncertainty = sum((part.high - part.low).sum(1, keepdims=True) for part in parts)
        norms = np.linalg.norm(normals, axis=1, keepdims=True)
        slack = uncertainty + FACTORISATION * long * dtypes.eps(real) * norms
        r = tall.conj().mT @ normals
        misfit = np.abs(np.tril(r) - np.abs(r) * np.eye(short))
        yield stream(misfit, Interval(0 * slack, slack, real), np.arange(misfit.size) // short**2)

    return sampler_harness(
        fn=lambda data: jax.random.orthogonal(wrap(data), n, shape, dtype, m),
        inputs={"ordinary": keyed()},
        check=check,
        returns=Spec(dtype, (*shape, n, columns)),
    )


def check_multinomial(draws: np.ndarray, n: float, p: np.ndarray, dtype: str) -> Iterator[Measure]:
    """A count, and the sum of two counts, is binomial."""
    p, eps = p / p.sum(), dtypes.eps(dtype)
    # Counts are exact while the dtype holds every whole number up to n.
    abs_error = 0 if n * eps <= 2 else len(p) * n * eps
    yield holds("sum", np.abs(draws.sum(1) - n) <= abs_error, "the counts do not add up to n")
    of_binomials = partial(judge, logarithms=rejection_logarithms(n))
    for number, own in enumerate(p):
        yield from of_binomials(draws[:, number], stats.binom(n, own), dtype, of=f"count {number}")
    yield from of_binomials(
        draws[:, :2].sum(1),
        stats.binom(n, min(p[:2].sum(), 1)),
        dtype,
        abs_error=abs_error,
        of="counts 0 and 1",
    )


@harnesses(
    "multinomial",
    grid(dtype=["float32"], tier="smoke"),
    grid(dtype=dtypes.FLOAT, tier="full"),
    grid(dtype=["float32"], batch=["shape"], tier="full"),
    grid(dtype=["float32"], unroll=[2], tier="full"),
)
def multinomial(dtype: str, unroll: int = 1, batch: str = "p") -> Harness:
    """The batch is that of `p`, or is given as `shape`."""
    uneven = [0.125, 0.5, 0.3125, 0.0625]
    regions: dict[str, Sequence[Any]] = {
        "ordinary": [10, uneven],
        "ordinary#2": [200, uneven],
        "no_trials": [0, uneven],
        "zeros": [50, [0, 0.25, 0.75, 0]],
        "certain": [50, [0, 1, 0, 0]],
        "rare": [1e4, [1 - 3e-4, 1e-4, 1e-4, 1e-4]],
        "between": [1500, uneven],
        "large": [1e4, uneven],
        "huge": [1e8, uneven],
    }

    def draw(data: Any, n: Any, p: Any) -> Any:
        if batch == "shape":
            return jax.random.multinomial(wrap(data), n, p, shape=(DRAWS,), dtype=dtype)
        return jax.random.multinomial(wrap(data), n, jnp.tile(p, (DRAWS, 1)), dtype=dtype, unroll=unroll)

    return sampler_harness(
        fn=draw,
        inputs=_inputs(regions, dtype, DEFAULT),
        check=lambda args, draws: check_multinomial(draws, float(args[1]), args[2], dtype),
        returns=Spec(dtype, (DRAWS, 4)),
    )
