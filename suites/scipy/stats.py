"""The univariate distributions of `jax.scipy.stats`, with their derivatives."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch

from jax_conformance import Harness, harnesses
from jax_conformance.suites.scipy._distributions_continuous import CONTINUOUS
from jax_conformance.suites.scipy._distributions_discrete import DISCRETE, IRREGULAR
from jax_conformance.suites.scipy._rows import Row, grids_of, harness_of, key_of


def _rows() -> dict[str, Row]:
    rows = dict(IRREGULAR)
    for key, distribution in (CONTINUOUS | DISCRETE).items():
        member, _, form = key.partition("/")
        for method in distribution.methods.split():
            rows[key_of(f"{member}.{method}", form)] = distribution.row(member, method)
    # A refusal to differentiate by the scale must not hide the other derivatives.
    for name in ("gumbel_l.logpdf", "gumbel_r.logpdf"):
        rows[key_of(name, "fixed_scale")] = replace(rows[name], wrt=(0, 1), twice=(0,))
    return rows


def _matching(*patterns: str) -> list[str]:
    return [key for key in ROWS if any(fnmatch(key, pattern) for pattern in patterns)]


def _without(keys: Sequence[str], others: Sequence[str]) -> list[str]:
    return [key for key in keys if key not in others]


ROWS = _rows()
LOG_DENSITIES = _matching("*.logp?f*")
TAILS = _matching("*cdf*", "*.sf", "*.logsf")
# They hold a loop or a long formula, which takes a second to compile, and up to 15 with its derivatives.
SLOW = [
    *_matching("t.*", "beta.*", "truncnorm.*", "betabinom.*", "nbinom.*", "poisson.entropy"),
    *_matching("gamma.*cdf", "gamma.*sf", "chi2.*cdf", "chi2.*sf", "gennorm.cdf", "poisson.cdf"),
]
QUICK, QUICK_LOG_DENSITIES = _without(list(ROWS), SLOW), _without(LOG_DENSITIES, SLOW)
# A density runs through the code of its logarithm, and a slow tail's logarithm through the code of the tail.
DISTINCT = _without(
    [*_without(QUICK, _matching("*.p?f")), *_matching("*.log*", "*.ppf", "gennorm.cdf", "poisson.cdf")],
    _matching("truncnorm.ppf", "*/*"),
)


@harnesses(
    [key.partition("/")[0] for key in ROWS],
    *grids_of(DISTINCT, dtype=["float32"]),
    *grids_of(_without(LOG_DENSITIES + TAILS, SLOW), dtype=["float32"], variant=["grad"], order=[1]),
    *grids_of(_without(list(ROWS), _matching("*/fixed_scale")), dtype=["float32"], tier="full"),
    *grids_of(DISTINCT, dtype=["float64"], tier="full"),
    *grids_of(
        [*LOG_DENSITIES, *TAILS, *QUICK, "poisson.entropy"],
        dtype=["float32"],
        variant=["grad"],
        order=[1],
        tier="full",
    ),
    *grids_of(QUICK_LOG_DENSITIES, dtype=["float64"], variant=["grad"], order=[1], tier="full"),
    *grids_of(QUICK_LOG_DENSITIES, dtype=["float32"], variant=["grad"], order=[2], tier="full"),
)
def distribution(primitive: str, dtype: str, form: str = "", order: int = 0) -> Harness:
    row = ROWS[key_of(primitive, form)]
    if order == 2:
        # Terms of the size 1 / scale² may cancel to exactly 0, and the judge knows no length below 1.
        row = replace(
            row, regions={name: each for name, each in row.regions.items() if name != "small_scale"}
        )
    return harness_of(f"stats.{primitive}", row, dtype, order)
