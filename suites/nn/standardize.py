"""standardize, by both of its algorithms: values and first derivatives."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Spec, dtypes, grid, harnesses
from jax_conformance.harness.semantics.composites.estimates import Estimate
from jax_conformance.suites.nn._judging import Arguments, Shape, direction, of_derivatives, of_values, rounded
from jax_conformance.suites.nn._rows import MASKS, Along, Axis, Rows, normal, random_mask

BASE, LONG, CUBE, EVEN = (56, 37), (3, 4099), (4, 6, 10), (8, 68)
DEFAULT_EPSILON = 1e-5


def _scaled(size: Any) -> Rows:
    return lambda rng, shape, dtype: normal(rng, shape, dtype) * size(dtype)


def _offset(power: float) -> Rows:
    """The mean is eps^-power times the spread. At a half, the variance is lost in the mean square."""
    return lambda rng, shape, dtype: rng.standard_normal(shape) + dtypes.eps(dtype) ** -power


# Every square fits the dtype, since both algorithms are documented to form them.
ROWS: dict[str, Rows] = {
    "normal": normal,
    "large": _scaled(lambda dtype: dtypes.huge(dtype) ** 0.25),
    "near_epsilon": _scaled(lambda dtype: DEFAULT_EPSILON**0.5),
    "offset": _offset(0.125),
    "large_offset": _offset(0.5),
    "ties": lambda rng, shape, dtype: rng.integers(-2, 3, shape).astype(float),
    "equal": lambda rng, shape, dtype: np.zeros(shape) + rng.standard_normal((shape[0], 1)),
    "last_outlier": lambda rng, shape, dtype: (
        normal(rng, shape, dtype) + np.where(np.arange(shape[1]) == shape[1] - 1, 100, 0)
    ),
}


@dataclass(frozen=True)
class Standardize:
    """The arguments are x, then any of the mean, the variance and the mask."""

    dtype: str
    along: Along
    algorithm: str
    where: bool = False
    given: str | None = None
    epsilon: float | None = None

    @property
    def names(self) -> list[str]:
        statistics = [name for name in ("mean", "variance") if self.given in (name, "both")]
        return [*statistics, "where"] if self.where else statistics

    def __call__(self, x: Any, *others: Any) -> Any:
        options: dict[str, Any] = dict(zip(self.names, others, strict=True))
        if self.epsilon is not None:
            options["epsilon"] = self.epsilon
        if self.algorithm != "fast":
            options["algorithm"] = self.algorithm
        return jax.nn.standardize(x, self.along.axis, **options)

    def draw(
        self,
        rows: Rows,
        rng: Generator,
        mask: Rows = random_mask,
        hidden: float | None = None,
        shift: float = 0,
    ) -> Arguments:
        """A given mean is the true one, plus `shift`."""
        along = self.along
        x = dtypes.widen(rounded(along.laid(rows(rng, along.rows, self.dtype)), self.dtype))
        kept = along.laid(mask(rng, along.rows, self.dtype)) if self.where else np.True_
        others: dict[str, Any] = {
            "mean": rounded(x.mean(along.axes, keepdims=True, where=kept) + shift, self.dtype),
            "variance": rounded(rng.uniform(0.5, 4, along.kept), self.dtype),
            "where": kept,
        }
        x = x if hidden is None else np.where(kept, x, hidden)
        return rounded(x, self.dtype), *(others[name] for name in self.names)

    def inputs(self, **hidden: float) -> dict[str, Any]:
        drawn = {name: partial(self.draw, rows) for name, rows in ROWS.items()}
        if self.where:
            drawn["leading_masked"] = partial(self.draw, normal, mask=MASKS["leading_masked"])
            drawn |= {name: partial(self.draw, normal, hidden=value) for name, value in hidden.items()}
        if "mean" in self.names:
            drawn["other_mean"] = partial(self.draw, normal, shift=0.25)
        return drawn

    def _mean(self, values: Estimate, kept: Any) -> Estimate:
        return values.where(kept).sum(self.along.axes) * self._share(kept)

    def _share(self, kept: Any) -> Estimate:
        count = np.broadcast_to(kept, self.along.shape).sum(self.along.axes, keepdims=True)
        return Estimate.exact(count, self.dtype).to(self.dtype).reciprocal()

    def _parts(self, values: np.ndarray, named: dict[str, Any]) -> tuple[Estimate, Estimate]:
        """The deviations from the mean, and what they are multiplied by."""
        x, kept = Estimate.exact(values, self.dtype), named.get("where", True)
        mean = self._mean(x, kept)
        variance = self._mean((x - mean) * (x - mean), kept)
        if self.algorithm == "fast":
            # JAX documents that this cancels.
            variance = Estimate(variance.value, (self._mean(x * x, kept) - mean * mean).error, self.dtype)
        mean, variance = (
            Estimate.exact(named[name], self.dtype) if name in named else computed
            for name, computed in (("mean", mean), ("variance", variance))
        )
        epsilon = Estimate.constant(self.epsilon or DEFAULT_EPSILON, self.dtype)
        return x - mean, (variance + epsilon).rsqrt(float(epsilon.value - epsilon.error))

    def values(self, x: np.ndarray, *others: np.ndarray) -> list[Estimate]:
        deviations, factor = self._parts(x, dict(zip(self.names, others, strict=True)))
        return [deviations * factor]

    def derivatives(self, x: np.ndarray, *rest: np.ndarray) -> list[Estimate]:
        named = dict(zip(self.names, rest[:-2], strict=True))
        kept, axes = named.get("where", True), self.along.axes
        tangent, cotangent = (Estimate.exact(each, self.dtype) for each in rest[-2:])
        deviations, factor = self._parts(x, named)
        y, centred = deviations * factor, tangent - self._mean(tangent, kept)
        # Masked elements are standardized too, so their cotangents reach the others through the statistics.
        through = (cotangent.sum(axes) + y * (y * cotangent).sum(axes)) * self._share(kept)
        return [
            factor * (centred - y * self._mean(y * tangent, kept)),
            factor * (cotangent - through.where(kept)),
        ]


ALGORITHMS = ["fast", "stable"]
single = partial(grid, dtype=["float32"])


@harnesses(
    "standardize",
    single(algorithm=ALGORITHMS, where=[True]),
    single(given=[None, "mean", "variance"]),
    single(given=["both"], tier="full"),
    single(shape=[CUBE], axis=[(0, 2)], epsilon=[0.5]),
    grid(dtype=["bfloat16"], shape=[LONG]),
    # The default epsilon is subnormal in float16.
    grid(
        dtype=dtypes.FLOAT,
        shape=[BASE, LONG],
        algorithm=ALGORITHMS,
        where=[True],
        epsilon=[0.001],
        tier="full",
    ),
    single(algorithm=["stable"], given=["mean", "variance"], where=[True], tier="full"),
    single(shape=[CUBE], axis=[None, 0, 1], tier="full"),
    single(shape=[(5, 1), (3, 129)], tier="full"),
    single(variant=["eager", "vmap", "export"], where=[True], tier="full"),
    single(shape=[EVEN], variant=["sharded"], layout=["xy"], tier="full"),
)
def values(
    dtype: str,
    shape: Shape = BASE,
    axis: Axis = -1,
    algorithm: str = "fast",
    where: bool = False,
    given: str | None = None,
    epsilon: float | None = None,
) -> Harness:
    call = Standardize(
        dtype, Along(shape, axis), algorithm=algorithm, where=where, given=given, epsilon=epsilon
    )
    return of_values(call, call.inputs(nan_under_mask=np.nan, infinity_under_mask=np.inf), call.values)


@harnesses(
    "standardize",
    single(),
    single(algorithm=["stable"], where=[True]),
    grid(dtype=["float32", "float64"], algorithm=ALGORITHMS, where=[False, True], tier="full"),
    single(shape=[CUBE], axis=[(0, 2)], tier="full"),
    single(shape=[EVEN], variant=["sharded"], layout=["xy"], tier="full"),
    aspect="derivatives",
)
def derivatives(
    dtype: str, shape: Shape = BASE, axis: Axis = -1, algorithm: str = "fast", where: bool = False
) -> Harness:
    call, operand = (
        Standardize(dtype, Along(shape, axis), algorithm=algorithm, where=where),
        Spec(dtype, shape),
    )

    def with_directions(draw: Any, rng: Generator) -> Arguments:
        return *draw(rng), direction(rng, shape, dtype), direction(rng, shape, dtype)

    drawn = {name: partial(with_directions, draw) for name, draw in call.inputs(large_under_mask=1e4).items()}
    return of_derivatives(call, drawn, call.derivatives, operand, {"x": operand})
