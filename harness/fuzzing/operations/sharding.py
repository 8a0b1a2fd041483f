"""Random ways to split an array over the mesh."""

import math

from jax_conformance.harness.fuzzing import draws
from jax_conformance.harness.fuzzing.builder import Builder, Var
from jax_conformance.harness.judging.sources.program import Spec
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.reduction.spelling import spec_source


def random_spec(b: Builder, shape: Shape, *, must_divide: bool) -> Spec:
    """A mesh axis that is left over replicates."""
    parts: list[tuple[str, ...]] = [() for _ in shape]
    for name in draws.shuffled(b.rng, list(b.mesh)):
        ways = [b.mesh[name] * math.prod(b.mesh[each] for each in part) for part in parts]
        places = [i for i, size in enumerate(shape) if size and not (must_divide and size % ways[i])]
        if places and b.chance(0.8):
            parts[b.rng.choice(places)] += (name,)
    return tuple(part[0] if len(part) == 1 else part or None for part in parts)


def constrained(b: Builder, x: Var) -> Var:
    spec = random_spec(b, x.shape, must_divide=b.chance(0.7))
    return b.emit(f"lax.with_sharding_constraint({x}, {spec_source(spec)})")
