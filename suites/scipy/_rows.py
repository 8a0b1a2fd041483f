"""A row of a table of functions of `jax.scipy`, and how a row becomes cases and harnesses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any

import jax.scipy
import numpy as np
import scipy

from jax_conformance import Harness, Requires, Spec, dtypes, grid
from jax_conformance.harness.model.records import Partial, Pointwise
from jax_conformance.harness.semantics.composites.pointwise import value_check
from jax_conformance.harness.semantics.differences import by_differences
from jax_conformance.harness.semantics.rules.elementwise.bounds import doubles, free
from jax_conformance.suites.lax.elementwise._points import Points, fixed_inputs

Function = Callable[..., Any]

# Elements of an input. Fewer points are drawn, since mpmath is slow, and are repeated.
SIZE = 259
# A series or a rational function, times exponentials and gamma functions.
ULPS = 32
# Differences at such arguments need thousands of bits, so only values are judged there.
EXTREME = "extreme"


@dataclass(frozen=True)
class Row:
    # Of mpmath numbers. Where it raises ValueError or gives no finite number, SciPy's convention holds.
    definition: Function | None
    regions: Mapping[str, Points]
    # The arguments that JAX differentiates by, and those of them that it does so twice, if not all.
    wrt: tuple[int, ...] = (0,)
    twice: tuple[int, ...] | None = None
    # Those whose rounding the result may magnify, if not those of `wrt`.
    rounded: tuple[int, ...] | None = None
    # `call(function, *args)`, for JAX's function and for SciPy's.
    call: Function = lambda function, *args: function(*args)
    # In place of SciPy's function of the same name.
    scipy: Function | None = None
    # Without a definition, SciPy gives the values, and this gives each partial derivative.
    slopes: Function | None = None
    # `open_at(*args)` says where JAX promises nothing.
    open_at: Function | None = None
    is_complex: bool = False
    # Of real arguments.
    gives_complex: bool = False
    # How many points are drawn in each region.
    value_points: int = 48
    derivative_points: int = 12


def only_if(condition: Any) -> None:
    """For a definition: the arguments must be in its domain."""
    if not condition:
        raise ValueError("outside the domain")


def _exact(row: Row, library: ModuleType, path: str, dtype: str, twice: Sequence[int]) -> Function:
    by_scipy = row.scipy or partial(row.call, attrgetter(path)(library))
    defined = by_differences(row.definition, dtype, row.wrt, twice) if row.definition else None

    def exact(args: Sequence[np.ndarray], order: int) -> dict[Partial, Any]:
        plain = [arg if arg.dtype.kind == "i" else doubles([arg])[0] for arg in args]
        found: dict[Partial, Any]
        if defined:
            found = defined(plain, order)
        else:
            assert row.slopes
            found = {(): np.nan, **(row.slopes(*plain) if order else {})}
        # The empty partial derivative is the value itself.
        found[()] = np.where(np.isfinite(found[()]), found[()], by_scipy(*plain))
        return found | {(): free(found[()], row.open_at(*plain))} if row.open_at else found

    return exact


def harness_of(
    path: str, row: Row, dtype: str, order: int, fn: Function | None = None, library: ModuleType = scipy
) -> Harness:
    """`path` is the function's name within the library. Order 0 judges values, and 1 and 2 derivatives."""
    in_jax = f"{library.__name__}.{path}"
    twice: tuple[int, ...] = ()
    if order == 2:
        twice = row.wrt if row.twice is None else row.twice
    # SciPy errs too in float64.
    ulps = 2 * ULPS if dtype in dtypes.NEEDS_X64 and not row.definition else ULPS
    result = dtypes.complex_of(dtype) if row.gives_complex else dtype
    pointwise = Pointwise(
        _exact(row, library, path, result, twice), ulps=ulps, wrt=row.wrt, twice=twice, rounded=row.rounded
    )
    regions = row.regions
    if order:
        regions = {name: points for name, points in regions.items() if not name.endswith(EXTREME)}
    inputs = fixed_inputs(regions, dtype, row.derivative_points if order else row.value_points, SIZE)
    return Harness(
        fn=fn or (lambda *args: row.call(attrgetter(in_jax)(jax), *args)),
        inputs=inputs,
        check=value_check(pointwise, dtype),
        returns=Spec(result, (SIZE,)),
        requires=Requires(api=f"jax.{in_jax}"),
        pointwise=pointwise,
    )


def grids_of(keys: Sequence[str], **axes: Any) -> list[Any]:
    """A key is a function's name, or that and one `form` of it, as in "sici/ci"."""
    named = (key.partition("/") for key in keys)
    return [grid(primitive=[name], form=[form], **axes) for name, _, form in named]


def key_of(primitive: str, form: str) -> str:
    return f"{primitive}/{form}" if form else primitive
