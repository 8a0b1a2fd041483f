"""A distribution in its standard form, and how its methods and their regions derive from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import mpmath as mp
import numpy as np
import scipy
from numpy.random import Generator

from jax_conformance.suites.lax.elementwise._points import Points
from jax_conformance.suites.lax.elementwise._regions import Draw, Region, binades, uniform
from jax_conformance.suites.scipy._domains import PROBABILITIES, Regions
from jax_conformance.suites.scipy._rows import EXTREME, Function, Row, only_if

INF, NAN = np.inf, np.nan
QUANTILES = ("ppf", "isf")
# At -inf and +inf, where SciPy's own formulas can give NaN.
LIMITS = {
    "logpdf": (-INF, -INF),
    "logpmf": (-INF, -INF),
    "pdf": (0, 0),
    "pmf": (0, 0),
    "cdf": (0, 1),
    "sf": (1, 0),
    "logcdf": (-INF, 0),
    "logsf": (0, -INF),
}
# With these, a listed point is standardised without rounding, and so lies on the very edge or seam.
EXACT_LOC, EXACT_SCALE = -1.5, 2
SCALES = binades(-3, 3)
VALUE_POINTS, DERIVATIVE_POINTS = 12, 5


def xlogy(weight: Any, y: Any) -> Any:
    return weight * mp.log(y) if weight else 0


def with_limits(path: str, call: Function) -> Function:
    """SciPy's function, for the edges of the support and for results that are not finite."""

    def function(x: np.ndarray, *parameters: np.ndarray) -> Any:
        values = call(attrgetter(path)(scipy.stats), x, *parameters)
        limits = LIMITS.get(path.partition(".")[2])
        return np.select([x == -INF, x == INF], limits, values) if limits else values

    return function


def _placed(points: Points, scales: Draw = SCALES, *, moves_point: bool = True) -> Points:
    """Adds `loc` and `scale`. A `loc` that is larger than x - loc would leave few digits to judge."""
    if not callable(points):
        first = [EXACT_LOC + EXACT_SCALE * z for z in points[0]] if moves_point else points[0]
        return (first, *points[1:], (EXACT_LOC,), (EXACT_SCALE,))

    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        (z, *shapes), scale = points(rng, size, dtype), scales(rng, size, dtype)
        loc = scale * z * rng.uniform(-1, 1, size)
        return loc + scale * z if moves_point else z, *shapes, loc, scale

    return draw


def _at(first: Draw, region: Region) -> Region:
    """The region's shapes, with another first argument."""
    return lambda rng, size, dtype: (first(rng, size, dtype), *region(rng, size, dtype)[1:])


def _log_of_tail(tail: Function, other: Function, *args: Any) -> Any:
    mass = tail(*args)
    return mp.log(mass) if mass < 0.5 else mp.log1p(-other(*args))


@dataclass(frozen=True)
class Continuous:
    """The functions take mpmath numbers: a standardised point within the support, and the shapes."""

    methods: str
    log_density: Function
    # Of that point and the shapes. "central" has ordinary ones, "*_shape" unusual shapes, "exact" is a list.
    regions: Regions
    below: Function | None = None
    above: Function | None = None
    # Of the mass below a point, the mass above it, and the shapes.
    quantile: Function | None = None
    support: Function = lambda *shapes: (-INF, INF)
    has_loc_and_scale: bool = True
    tails_differentiate_by_shapes: bool = True
    call: Function = lambda function, *args: function(*args)

    def _standard(self, method: str, z: Any, *shapes: Any) -> Any:
        low, high = self.support(*shapes)
        only_if(z != low and z != high)
        if not low < z < high:
            on_the_left, on_the_right = LIMITS[method]
            return mp.mpf(on_the_right if z > high else on_the_left)
        if method.endswith("pdf"):
            log = self.log_density(z, *shapes)
            return log if method == "logpdf" else mp.exp(log)
        assert self.below and self.above
        tail, other = (self.below, self.above) if method.endswith("cdf") else (self.above, self.below)
        return _log_of_tail(tail, other, z, *shapes) if method.startswith("log") else tail(z, *shapes)

    def _definition(self, method: str, x: Any, *parameters: Any) -> Any:
        *shapes, loc, scale = parameters if self.has_loc_and_scale else (*parameters, 0, 1)
        if method in QUANTILES:
            assert self.quantile
            only_if(0 < x < 1)
            below, above = (x, 1 - x) if method == "ppf" else (1 - x, x)
            return loc + scale * self.quantile(below, above, *shapes)
        value = self._standard(method, (x - loc) / scale, *shapes)
        if method == "logpdf":
            return value - mp.log(scale)
        return value / scale if method == "pdf" else value

    def _drawn(self, name: str) -> Region:
        region = self.regions[name]
        assert callable(region)
        return region

    def _listed_shapes(self) -> Sequence[Sequence[complex]]:
        listed = self.regions["exact"]
        assert not callable(listed)
        return listed[1:]

    def _point_regions(self) -> Regions:
        shapes = self._listed_shapes()
        regions = {**self.regions, "nan": ((NAN,), *shapes)}
        is_periodic = "many_turns" in regions
        if not is_periodic:
            regions["infinite"] = ((-INF, INF), *shapes)
        if not self.has_loc_and_scale:
            return regions
        central = self._drawn("central")
        return {name: _placed(points) for name, points in regions.items()} | {
            "small_scale": _placed(central, binades(-30, -8)),
            "large_scale": _placed(central, binades(8, 30)),
            f"small_scale_{EXTREME}": _placed(central, _range_end(sign=-1)),
            f"large_scale_{EXTREME}": _placed(central, _range_end(sign=1)),
        }

    def _probability_regions(self) -> Regions:
        shapes, bulk = self._listed_shapes(), uniform(0.02, 0.98)
        draws = PROBABILITIES | {"tiny": binades(-40, -20), f"tiny_{EXTREME}": binades(-120, -40)}
        regions: Regions = {
            **{name: _at(draw, self._drawn("central")) for name, draw in draws.items()},
            **{name: _at(bulk, self._drawn(name)) for name in self.regions if name.endswith("_shape")},
            "exact": ((0.25, 0.5, 0.75), *shapes),
            "edges": ((0, 1), *shapes),
            "outside": ((-0.25, 1.25, NAN), *shapes),
        }
        return {name: _placed(points, moves_point=False) for name, points in regions.items()}

    def row(self, member: str, method: str) -> Row:
        # Positions among the arguments, which are x, the shapes, and any `loc` and `scale`.
        loc = 1 + len(self._listed_shapes())
        shapes = range(1, loc)
        every = tuple(range(loc + 2 if self.has_loc_and_scale else loc))
        by_shapes = method.endswith("pdf") or self.tails_differentiate_by_shapes
        return Row(
            partial(self._definition, method),
            self._probability_regions() if method in QUANTILES else self._point_regions(),
            wrt=tuple(i for i in every if by_shapes or i not in shapes),
            # Those by `loc` repeat those by x.
            twice=tuple(i for i in every if i != loc),
            rounded=every,
            call=self.call,
            scipy=with_limits(f"{member}.{method}", self.call),
            value_points=VALUE_POINTS,
            derivative_points=DERIVATIVE_POINTS,
        )


def _range_end(sign: int) -> Draw:
    """Values whose squares are out of the dtype's range."""

    def draw(rng: Generator, size: int, dtype: str) -> np.ndarray:
        return np.exp2(sign * np.finfo(dtype).maxexp * rng.uniform(0.55, 0.8, size))

    return draw


def _shifted(points: Points, locs: Sequence[float]) -> Points:
    if not callable(points):
        return ([k + locs[0] for k in points[0]], *points[1:], [locs[0]])

    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        (k, *shapes), loc = points(rng, size, dtype), np.resize(np.array(locs, float), size)
        return k + loc, *shapes, loc

    return draw


@dataclass(frozen=True)
class Discrete:
    """The functions take mpmath numbers: a whole number within the support, and the shapes."""

    methods: str
    log_mass: Function
    # Of k and the shapes. "central" has ordinary ones, and "outside" is a list.
    regions: Regions
    # The shapes that need not be whole, by their positions among the arguments.
    wrt: tuple[int, ...]
    support: Function = lambda *shapes: (0, INF)
    below: Function | None = None

    def _definition(self, method: str, x: Any, *parameters: Any) -> Any:
        *shapes, loc = parameters
        (low, high), k = self.support(*shapes), x - loc
        if method == "cdf":
            assert self.below
            return self.below(mp.floor(k), *shapes) if k >= low else 0
        log = self.log_mass(k, *shapes) if low <= k <= high and mp.isint(k) else mp.ninf
        return log if method == "logpmf" else mp.exp(log)

    def _all_regions(self) -> Regions:
        central, outside = self.regions["central"], self.regions["outside"]
        assert not callable(outside)
        shapes = outside[1:]
        regions = {
            **self.regions,
            "fractional": ((-0.5, 0.5, 1.5, 2.25), *shapes),
            "infinite": ((-INF, INF), *shapes),
            "nan": ((NAN,), *shapes),
        }
        return {name: _shifted(points, [0]) for name, points in regions.items()} | {
            "shifted": _shifted(central, [2, -3, 40, -40]),
            "shifted_outside": _shifted(outside, [3]),
            "shifted_by_fraction": _shifted(central, [0.5, -0.25]),
        }

    def row(self, member: str, method: str) -> Row:
        return Row(
            partial(self._definition, method),
            self._all_regions(),
            wrt=self.wrt,
            scipy=with_limits(f"{member}.{method}", lambda function, *args: function(*args)),
            value_points=VALUE_POINTS,
            derivative_points=DERIVATIVE_POINTS,
        )
