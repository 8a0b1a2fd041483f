"""Random ways to split an array over the mesh, and collectives among its shards."""

from jax_conformance.harness.fuzzing import draws
from jax_conformance.harness.fuzzing.builder import Builder, Operation, Var, require
from jax_conformance.harness.fuzzing.operations.layout import with_size
from jax_conformance.harness.judging.sources.program import Spec, shard_count
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.reduction.literals import param_source
from jax_conformance.harness.reduction.spelling import spec_source


def random_spec(b: Builder, shape: Shape, *, must_divide: bool) -> Spec:
    """A mesh axis that is left over replicates."""
    parts: list[tuple[str, ...]] = [() for _ in shape]
    for name in draws.shuffled(b.rng, list(b.mesh)):
        ways = [shard_count((*part, name), b.mesh) for part in parts]
        places = [i for i, size in enumerate(shape) if size and not (must_divide and size % ways[i])]
        if places and b.chance(0.8):
            parts[b.rng.choice(places)] += (name,)
    return tuple(part[0] if len(part) == 1 else part or None for part in parts)


def constrained(b: Builder, x: Var) -> Var:
    spec = random_spec(b, x.shape, must_divide=b.chance(0.7))
    return b.emit(f"lax.with_sharding_constraint({x}, {spec_source(spec)})")


def _collective(b: Builder, block: str, shape: Shape, kind: str) -> tuple[str, Shape]:
    """Its expression, and the shape that it leaves on each shard."""
    names = draws.shuffled(b.rng, list(b.mesh))[: b.rng.randint(1, len(b.mesh))]
    ways, axis = shard_count(names, b.mesh), b.rng.randrange(len(shape))
    over, divisible = param_source(names), [i for i, size in enumerate(shape) if size % ways == 0]
    forms = ["ppermute", "ppermute", "all_gather", "all_gather", *["all_to_all"] * 2 * bool(divisible)]
    forms += ["psum", "psum", "axis_index", *["psum_scatter"] * 2 * bool(divisible)] if kind != "b" else []
    match form := b.rng.choice([*forms, *(["pmax", "pmin"] if kind in "iuf" else [])]):
        case "ppermute":
            # JAX refuses another order than the mesh's.
            over = param_source(tuple(sorted(names)))
            pairs = list(enumerate(draws.shuffled(b.rng, range(ways))))
            return (
                f"lax.ppermute({block}, {over}, {pairs[: draws.mostly(b.rng, ways, range(1, ways))]})",
                shape,
            )
        case "all_gather":
            gathered = with_size(shape, axis, ways * shape[axis])
            return f"lax.all_gather({block}, {over}, axis={axis}, tiled=True)", gathered
        case "axis_index":
            return f"lax.add({block}, lax.axis_index({over}).astype(block.dtype))", shape
        case "all_to_all" | "psum_scatter":
            cut = b.rng.choice(divisible)
            shape = with_size(shape, cut, shape[cut] // ways)
            if form == "psum_scatter":
                return f"lax.psum_scatter({block}, {over}, scatter_dimension={cut}, tiled=True)", shape
            joined = with_size(shape, axis, ways * shape[axis])
            return f"lax.all_to_all({block}, {over}, {cut}, {axis}, tiled=True)", joined
    members = draws.shuffled(b.rng, range(ways))
    halves = [list(members[: ways // 2]), list(members[ways // 2 :])]
    groups = f", axis_index_groups={halves}" if ways % 2 == 0 and len(names) == 1 and b.chance(0.25) else ""
    return f"lax.{form}({block}, {over}{groups})", shape


def exchanged(b: Builder, x: Var) -> Var:
    """Every shard's result is returned, so nothing rests on a claim that they are equal."""
    require(b.mesh and 0 not in x.shape and not b.depth)
    spec = random_spec(b, x.shape, must_divide=True)
    shape = tuple(size // shard_count(part, b.mesh) for size, part in zip(x.shape, spec, strict=True))
    body = "block"
    for _ in range(b.rng.choice([1, 1, 2, 2, 3])):
        body, shape = _collective(b, body, shape, x.kind)
        if b.chance(0.2):
            body = f"lax.neg({body})" if x.kind in "if" else f"lax.rev({body}, (0,))"
    every = [None] * x.rank
    every[b.axis(x)] = draws.shuffled(b.rng, list(b.mesh))  # type: ignore[call-overload]
    options = f"in_specs={spec_source(spec)}, out_specs={spec_source(every)}, check_vma=False"
    return b.emit(f"jax.shard_map(lambda block: {body}, {options})({x})")


OPERATIONS = {"shard_map": Operation(exchanged, weight=0.01, rank=1)}
