"""Builds the harness of a sampler whose draws are independent scalars, from a table of its facts.

A draw is four rows, each with parameters of its own, so one program covers broadcasting, and regimes or
invalid values side by side.
"""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, dtypes
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.harness.semantics.rules.generators import GENERATORS
from jax_conformance.suites.random._keys import DEFAULT
from jax_conformance.suites.random._significance import ALPHA
from jax_conformance.suites.random.samplers._arguments import (
    fits,
    given,
    key_data,
    keywords_of,
    sampler_harness,
    wrap,
)
from jax_conformance.suites.random.samplers._laws import Law
from jax_conformance.suites.random.samplers._statistics import judge
from jax_conformance.suites.random.samplers._streams import Source, places_to_compare, stream

Shape = tuple[int, ...]
Parameters = tuple[float, ...]

ROWS = 4
# Rows are of odd length, so that every blocked kernel has a remainder.
SHAPE = (ROWS, 2**15 + 3)
SHORT = (ROWS, 2**13 + 3)
# With any generator but the default, JAX draws gammas one after another, which is slow on an accelerator.
FEW = (ROWS, 2**8 + 3)
LONG = (ROWS, 2**22 + 3)
# A draw by rejection costs as much as fifty normals.
LONG_FOR_REJECTION = (ROWS, 2**19 + 3)
SCALAR_AND_EMPTY = [(), (ROWS, 0)]
# A draw of the parameters' own shape leaves that for the sampler to infer.
PARAMETER_SHAPE = (ROWS, 1)
SMALL_SHAPES = [*SCALAR_AND_EMPTY, PARAMETER_SHAPE]
# Keys whose first float32 uniform is the least and the greatest possible: one draw in 2²³ is.
EXTREME_KEYS = {"least_bits": (0, 780233), "greatest_bits": (0, 20192286)}
SPECIAL_VALUES = {"nan": math.nan, "infinite": math.inf, "negative": -1.5, "zero": 0.0, "negative_zero": -0.0}
# How many values of one case are compared with the host's, shared among its inputs.
STREAM_VALUES = 3 * 2**16


@dataclass(frozen=True)
class Sampler:
    # The distribution at given parameters. Its support is NaN where they are invalid, as in SciPy.
    law: Callable[..., Law]
    # `stream(source, *parameters)` encloses the draws. None where a release may change them freely.
    stream: Callable[..., Interval] | None
    # The parameters' keywords, their ordinary values, and their values in each further named region.
    names: Sequence[str] = ()
    ordinary: Sequence[Parameters] = ((),)
    regions: Mapping[str, Sequence[Parameters]] = field(default_factory=dict)
    # Values between the regions, so that no shortcut past some threshold hides in a gap. Each takes a row.
    ladder: Sequence[Parameters] = ()
    # `promise(draws, *parameters)` yields what JAX documents beyond the law.
    promise: Callable[..., Iterator[Measure]] | None = None
    # The host's cost of one value of the stream, in uniforms.
    stream_cost: int = 1
    # `logarithms(*parameters)` is the size of those that decide whether a draw is rejected.
    logarithms: Callable[..., float] = lambda *parameters: 0.0
    infinite_parameters: bool = False
    broadcasts: bool = True

    def law_at(self, parameters: Parameters) -> Law | None:
        if np.isnan(parameters).any() or (np.isinf(parameters).any() and not self.infinite_parameters):
            return None
        return _frozen(self.law, parameters)


@lru_cache(maxsize=64)
def _frozen(family: Callable[..., Law], parameters: Parameters) -> Law | None:
    """SciPy takes milliseconds to freeze a distribution."""
    law = family(*parameters)
    return None if np.isnan(law.support()).any() else law


def log_spaced(low: float, high: float, count: int) -> list[Parameters]:
    """Values of one parameter, in equal ratios."""
    return [(float(value),) for value in np.geomspace(low, high, count)]


def _numbered(name: str, count: int) -> list[str]:
    return [name + (f"#{number + 1}" if number else "") for number in range(count)]


def _named_rows(
    sampler: Sampler, dtype: str, out: str, thorough: bool, rows: int
) -> dict[str, list[Parameters]]:
    def usable(parameters: Parameters) -> bool:
        rounded = tuple(dtypes.widen(dtypes.cast(parameters, dtype)))
        law = sampler.law_at(rounded) if fits(parameters, dtype) else None
        # JAX does not say what becomes of a count that its integer type cannot hold.
        return law is not None and (
            out not in dtypes.INTEGER or law.sf(float(np.iinfo(out).max)) < ALPHA / 1e6
        )

    def cycled(sets: Sequence[Parameters]) -> list[Parameters]:
        return list(itertools.islice(itertools.cycle(sets), rows))

    named: dict[str, list[Parameters]] = {}
    for region, sets in {"ordinary": sampler.ordinary, **(sampler.regions if thorough else {})}.items():
        kept = list(filter(usable, sets))
        named |= {name: [each] * rows for name, each in zip(_numbered(region, len(kept)), kept, strict=True)}
    base = sampler.ordinary[0]
    if sampler.names and rows > 1:
        named["mixed"] = cycled(list(filter(usable, sampler.ordinary))[::-1])
        # The narrower types have no range in which the whole ladder is ordinary.
        ladder = [] if dtype in dtypes.HALF else list(filter(usable, sampler.ladder))
        starts = range(0, len(ladder), rows)
        for name, start in zip(_numbered("ladder", len(starts)), starts, strict=True):
            named[name] = cycled(ladder[start : start + rows])
    if sampler.names and rows > 1 and thorough:
        for name, value in SPECIAL_VALUES.items():
            # One row for each parameter, and the last row ordinary.
            changed = [(*base[:at], value, *base[at + 1 :]) for at in range(len(base))]
            named[name] = [*changed, *[base] * (rows - len(changed))]
    return named


def check_draws(
    sampler: Sampler,
    dtype: str,
    out: str,
    impl: str,
    compared: int,
    args: Sequence[np.ndarray],
    draws: np.ndarray,
) -> Iterator[Measure]:
    key, *parameters = args
    columns = [np.ravel(each) for each in parameters]
    rows = draws.reshape(len(columns[0]) if columns else 1, -1)
    groups: dict[Parameters, list[int]] = {}
    for row in range(len(rows)):
        groups.setdefault(tuple(float(column[row]) for column in columns), []).append(row)
    # JAX promises nothing of a row with invalid parameters, but that it returns and spares the others.
    valid = np.zeros(len(rows), bool)
    for values, members in groups.items():
        if (law := sampler.law_at(values)) is not None:
            valid[members] = True
            label = ", ".join(f"{name}={value:g}" for name, value in zip(sampler.names, values, strict=True))
            yield from judge(rows[members], law, out, of=label, logarithms=sampler.logarithms(*values))
            if sampler.promise:
                yield from sampler.promise(rows[members], *values)
    if sampler.stream and impl in GENERATORS and draws.size:
        places = places_to_compare(draws, compared)
        places = places[valid[places // rows.shape[1]]]
        source = Source(key, places, draws.size, dtype, impl)
        expected = sampler.stream(source, *(source.exactly(c[places // rows.shape[1]]) for c in columns))
        yield stream(draws.ravel()[places], expected, places)


def elementwise(
    primitive: str,
    sampler: Sampler,
    dtype: str,
    variant: str,
    shape: Shape,
    *,
    out: str | None = None,
    impl: str = DEFAULT,
    **options: Any,
) -> Harness:
    """`dtype` is that of the parameters and of the arithmetic; `out` is the draws', where it differs."""
    function, options, returned = getattr(jax.random, primitive), given(**options), out or dtype
    parameter_shape = PARAMETER_SHAPE if shape and sampler.broadcasts else ()
    signature = inspect.signature(function).parameters
    keywords = {"dtype": returned} if "dtype" in signature else {}
    if shape != parameter_shape or signature["shape"].default is not None:
        options["shape"] = shape

    def draw(data: Any, *parameters: Any) -> Any:
        named = dict(zip(sampler.names, parameters, strict=True))
        return function(wrap(data, impl), **named, **keywords, **options)

    def arguments(name: str, rows: Sequence[Parameters], rng: Generator) -> tuple[np.ndarray, ...]:
        key = np.array(EXTREME_KEYS[name], np.uint32) if name in EXTREME_KEYS else key_data(rng, impl)
        return key, *(
            dtypes.cast(column, dtype).reshape(parameter_shape) for column in zip(*rows, strict=True)
        )

    thorough = variant == "jit" and shape in (SHAPE, SHORT) and impl in GENERATORS
    with np.errstate(all="ignore"):
        named = _named_rows(sampler, dtype, returned, thorough, math.prod(parameter_shape))
    if shape in (LONG, LONG_FOR_REJECTION):
        named = {name: rows for name, rows in named.items() if name in ("ordinary", "ladder")}
    elif impl == DEFAULT and dtype == "float32" and sampler.stream and sampler.stream_cost == 1:
        named |= dict.fromkeys(EXTREME_KEYS, named["ordinary"])
    inputs = {name: partial(arguments, name, rows) for name, rows in named.items()}
    compared = max(STREAM_VALUES // (len(inputs) * sampler.stream_cost), 1024)
    return sampler_harness(
        fn=draw,
        inputs=inputs,
        check=partial(check_draws, sampler, dtype, returned, impl, compared),
        returns=Spec(returned, shape),
        requires=keywords_of(primitive, options),
    )
