"""A row of a table of elementwise operations, and how a row becomes cases and harnesses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Derivative, Harness, Requires, Ulp, dtypes, grid, oracle_for
from jax_conformance.harness.semantics.rule import Oracle
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax._judging import judged_by
from jax_conformance.suites.lax.elementwise._regions import Region

# Odd, so that every vector width leaves a remainder, and enough for any band of a 16-bit type.
SWEEP_SIZE = 16387
# Divides among the shards of either mesh axis, and holds every combination of special values.
BASE_SHAPE = (8, 52)
LARGE_SHAPE = (259, 257)
LADDER = [(), (0, 3), (1,), (15,), (64,), (129,), (1025,), (4096,), (3, 1, 2, 2, 5, 4, 3), LARGE_SHAPE]
# The parts of BASE_SHAPE that the first and the last operand keep.
BROADCASTS: dict[str | None, tuple[Any, Any]] = {
    None: (..., ...),
    "outer": (np.s_[:, :1], np.s_[:1]),
    "scalar_first": (np.s_[0, 0], ...),
    "scalar_last": (..., np.s_[0, 0]),
}
SMOOTH = Derivative(tolerance=16)
# The functions of `jax.lax` whose primitive has another name, or needs params.
EQUATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    **{f"bitwise_{name}": (name, {}) for name in ("not", "and", "or", "xor")},
    "betainc": ("regularized_incomplete_beta", {}),
    "reciprocal": ("integer_pow", {"y": -1}),
    "round": ("round", {"rounding_method": lax.RoundingMethod.AWAY_FROM_ZERO}),
}


@dataclass(frozen=True)
class Operation:
    """The inputs of a function. Its right values and its tolerance are those of its primitive's rule."""

    # Harmless operands, at which the function is smooth: for the ladders, the variants and the derivative.
    typical: Region
    regions: Mapping[str, Region] = field(default_factory=dict)
    derivative: Derivative | None = SMOOTH
    # Elements in an input of a sweep, and the same for 64-bit types. A slow oracle needs fewer.
    size: int = SWEEP_SIZE
    size_64: int = 4099


def oracle_of(name: str, dtype: str, **params: Any) -> Oracle:
    """Of a function of `jax.lax`."""
    primitive, usual = EQUATIONS.get(name, (name, {}))
    return oracle_for(primitive, dtype, **usual | params)


def with_constant(name: str, dtype: str, y: np.ndarray) -> Oracle:
    """Of a function of two operands, with the second one fixed."""
    general, wide = oracle_of(name, dtype), dtypes.widen(y)
    bound = general.tolerance
    if isinstance(bound, Ulp) and (scale := bound.scale):
        bound = replace(bound, scale=lambda x: scale(x, wide))
    return replace(
        general, reference=lambda x: general.reference and general.reference(x, wide), tolerance=bound
    )


def usual_grids(
    table: Mapping[str, Operation],
    main: str,
    others: Sequence[str],
    *,
    in_depth: Sequence[str],
    smoke: Sequence[str] = (),
) -> list[Any]:
    """Sweeps in every dtype; shapes and variants in the main one.

    Elementwise primitives share their rules for shapes, sharding and export, so the standard tier takes
    only those `in_depth` through all of that, and the full tier the rest.
    """
    on_main = partial(grid, dtype=[main])
    grids = [
        on_main(primitive=smoke or list(table), tier="smoke"),
        grid(dtype=[main, *others]),
        on_main(shape=[LARGE_SHAPE]),
    ]
    for tier, names in (("standard", in_depth), ("full", list(table))):
        chosen = partial(on_main, primitive=names, tier=tier)
        grids += [
            chosen(shape=LADDER),
            chosen(shape=[BASE_SHAPE], variant=["eager", "vmap", "export"]),
            chosen(shape=[BASE_SHAPE], variant=["sharded"], layout=["y", "_y", "xy"]),
        ]
    if smooth := [name for name, row in table.items() if row.derivative and dtypes.is_inexact(main)]:
        # The standard tier has the sweeps in `derivatives.py`.
        grids.append(on_main(primitive=smooth, shape=[(33,)], variant=["grad", "eager_grad"], tier="full"))
    return grids


def broadcast_grids(dtype: str, **axes: Any) -> list[Any]:
    """For operations of several operands: unlike shapes, and a batch in only some of them."""
    base = partial(grid, dtype=[dtype], shape=[BASE_SHAPE], **axes)
    return [
        base(broadcast=["outer"]),
        base(broadcast=["scalar_last"], variant=["eager"]),
        base(broadcast=["scalar_first"], variant=["vmap"], vmap_only=[0]),
    ]


def _arguments(region: Region, shape: Shape, dtype: str, broadcast: str | None, rng: Generator) -> Any:
    operands = [
        (dtypes.cast(operand, dtype) if dtypes.is_inexact(operand.dtype) else operand).reshape(shape)
        for operand in region(rng, int(np.prod(shape)), dtype)
    ]
    for position, part in zip((0, -1), BROADCASTS[broadcast], strict=True):
        operands[position] = operands[position][part]
    return tuple(operands)


def harness_of(
    name: str,
    operation: Operation,
    dtype: str,
    shape: Shape | None = None,
    broadcast: str | None = None,
    *,
    fn: Callable[..., Any] | None = None,
    oracle: Oracle | None = None,
    returns: Any = None,
) -> Harness:
    """Without a shape, a sweep of every region. With one, typical operands, and special ones if they fit."""
    regions = {"typical": operation.typical}
    if shape is None:
        regions |= operation.regions
        shape = (operation.size_64 if dtype in dtypes.NEEDS_X64 else operation.size,)
    elif "special" in operation.regions and not broadcast and np.prod(shape) >= np.prod(BASE_SHAPE):
        regions["special"] = operation.regions["special"]
    # The total orders are exported only as primitives.
    api = f"{name}_p.bind" if name.endswith("_to") else name
    return judged_by(
        oracle or oracle_of(name, dtype),
        fn=fn or (lambda *args: attrgetter(api)(lax)(*args)),
        inputs={key: partial(_arguments, region, shape, dtype, broadcast) for key, region in regions.items()},
        returns=returns,
        requires=Requires(api=f"jax.lax.{api}"),
        derivative=operation.derivative or SMOOTH,
    )
