"""Contractions and convolutions."""

import math

from jax_conformance.harness.fuzzing import draws
from jax_conformance.harness.fuzzing.builder import Builder, Operation, Var, require
from jax_conformance.harness.fuzzing.operations.folds import Windows
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.inputs import Shape


def _options(b: Builder, x: Var) -> str:
    wider = {"i": "int32", "u": "uint32", "f": "float32"}.get(x.kind) if dtypes.bits(x.dtype) < 32 else None
    precision = "highest" if x.kind in "fc" and b.chance(0.5) else None
    return f"precision={precision!r}, preferred_element_type={wider if b.chance(0.35) else None!r}"


def dot_general(b: Builder, x: Var) -> Var:
    axes = draws.shuffled(b.rng, range(x.rank))
    contracted = axes[: b.rng.choice([0, 1, 1, 1, 1, 1, 2])]
    batch = draws.subset(b.rng, axes[len(contracted) :], 0.25)
    # Each axis of the other operand goes with one of `x`, or is its own.
    roles = draws.shuffled(b.rng, [*contracted, *batch, *[None] * b.rng.choice([0, 1, 1, 1, 2])])
    own = [b.rng.choice(x.shape) if b.chance(0.4) else b.size() for _ in roles]
    shape = tuple(size if role is None else x.shape[role] for size, role in zip(own, roles, strict=True))
    other = b.argument(shape, x.dtype) if b.chance(0.4) else b.operand(shape, x.dtype)
    other_contracted, other_batch = (tuple(map(roles.index, each)) for each in (contracted, batch))
    if b.chance(0.6):
        first, second, numbers = x, other, ((contracted, other_contracted), (batch, other_batch))
    else:
        first, second, numbers = other, x, ((other_contracted, contracted), (other_batch, batch))
    return b.emit(f"lax.dot_general({first}, {second}, {numbers}, {_options(b, x)})")


def _laid_out(sizes: Shape, spec: Shape) -> Shape:
    return tuple(sizes[spec.index(axis)] for axis in range(len(spec)))


def convolution(b: Builder, x: Var) -> Var:
    usual = tuple(range(x.rank))
    specs = tuple(draws.mostly(b.rng, usual, [draws.shuffled(b.rng, usual)], 0.4) for _ in range(3))
    require(x.rank <= 5 and 0 not in x.shape)
    batch, features, *spatial = (x.shape[axis] for axis in specs[0])

    def groups(size: int, chance: float) -> int:
        return draws.mostly(b.rng, 1, [n for n in range(1, 9) if size % n == 0], chance)

    feature_groups = groups(features, 0.35)
    batch_groups = groups(batch, 0.2) if feature_groups == 1 else 1
    w = Windows.over(b, tuple(spatial))
    sizes = (feature_groups * batch_groups * b.rng.randint(1, 3), features // feature_groups, *w.sizes)
    require(math.prod(sizes) * math.prod(x.shape) <= 30 * draws.MOST_ELEMENTS)
    shape = _laid_out(sizes, specs[1])
    kernel = b.argument(shape, x.dtype) if b.chance(0.5) else b.operand(shape, x.dtype)
    if b.chance(0.1):
        kernel = b.emit(f"lax.rev({kernel}, {specs[1][2:]})")
    windows = f"{w.strides}, {w.padding}, {w.base_dilation}, {w.window_dilation}"
    layout = f"lax.ConvDimensionNumbers{specs}, {feature_groups}, {batch_groups}"
    return b.emit(f"lax.conv_general_dilated({x}, {kernel}, {windows}, {layout}, {_options(b, x)})")


OPERATIONS = {
    "dot_general": Operation(dot_general, weight=2.2, kinds="iufc", rank=1),
    "conv_general_dilated": Operation(convolution, weight=1.2, kinds="iufc", rank=3),
}
