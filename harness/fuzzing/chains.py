"""Chooses which operations follow each other. Most chains are of kinds that a compiler merges or reorders."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from jax_conformance.harness.fuzzing import draws
from jax_conformance.harness.fuzzing.builder import Builder, Operation, Unfit, Var, require
from jax_conformance.harness.fuzzing.operations import control, elementwise, folds, indexing, layout, products
from jax_conformance.harness.fuzzing.operations.sharding import constrained

OPERATIONS: Mapping[str, Operation] = {
    name: operation
    for module in (elementwise, layout, indexing, folds, products, control)
    for name, operation in module.OPERATIONS.items()
}
_LINEAR = ("add", "sub", "neg", "mul")
_ORDER = ("max", "min", "clamp", "abs", "neg", "sign", "select_n")
_LOGIC = ("and", "or", "xor", "not")
_POWERS = ("integer_pow", "square", "sqrt", "rsqrt", "pow", "exp", "log")
_CONVERSIONS = ("convert_element_type", "bitcast_convert_type", "floor", "ceil", "round")
_MOVES = ("reshape", "transpose", "broadcast_in_dim", "rev")
_CUTS = ("slice", "pad", "concatenate", "rev")
_INDEXING = ("dynamic_slice", "dynamic_update_slice", "gather", "scatter")
_ALONG_AN_AXIS = ("cumulative", "sort", "top_k", "argmax")
_WINDOWS = ("reduce_window", "conv_general_dilated")
_CONTROL = ("cond", "while", "scan")
# The first kinds feed the second, and those the first again.
THEMES: Sequence[tuple[Sequence[str], Sequence[str]]] = (
    (_LINEAR, (*_LINEAR, "div", "abs", "masked")),
    (("mul", "div", "rem", "add"), ("div", "rem", "mul")),
    ((*_LINEAR, "abs", "div", "max", "min"), elementwise.COMPARISONS),
    (_CONVERSIONS, (*_CONVERSIONS, *_LINEAR, *elementwise.COMPARISONS)),
    (("convert_element_type",), elementwise.COMPARISONS),
    (_ORDER, _ORDER),
    ((*_LOGIC, *elementwise.SHIFTS), (*_LOGIC, *elementwise.SHIFTS, "add", "neg")),
    (elementwise.COMPARISONS, (*_LOGIC, "select_n", "convert_element_type")),
    ((*_POWERS, "neg", "abs", "mul"), (*_POWERS, "div")),
    ((*_MOVES, "slice"), (*_MOVES, *_CUTS)),
    (_CUTS, _CUTS),
    ((*_MOVES, *_CUTS), ("reduce",)),
    ((*_LINEAR, "abs", "convert_element_type", "select_n", "reduce"), ("reduce",)),
    ((*_MOVES, "neg", "mul", "concatenate"), ("dot_general",)),
    (("pad", "rev", "transpose"), _WINDOWS),
    (("rev", "neg", *_ALONG_AN_AXIS), (*_ALONG_AN_AXIS, "rev", "slice")),
    ((*_INDEXING, "broadcast_in_dim", "pad", "slice"), _INDEXING),
    (_CONTROL, ()),
)
# A partitioner has a rule for each of these, and elementwise operations only pass a sharding on.
_PARTITIONED = tuple(name for name in OPERATIONS if name not in elementwise.OPERATIONS)
# Of one operation.
TRIES = 3


def _drawn(b: Builder, names: Sequence[str], x: Var | None = None) -> str:
    def weights(names: Sequence[str]) -> dict[str, float]:
        known = (name for name in names if name in OPERATIONS)
        return {name: OPERATIONS[name].weight for name in known if x is None or OPERATIONS[name].takes(x)}

    return draws.weighted(b.rng, weights(names) or weights(list(OPERATIONS)))


def _applied(b: Builder, x: Var, name: str, others: Sequence[str]) -> Var:
    """Failing that operation, one of the others."""
    for attempt in range(2 * TRIES):
        with suppress(Unfit):
            operation = OPERATIONS[name if attempt < TRIES else _drawn(b, others, x)]
            require(operation.takes(x))
            result = operation.write(b, x)
            if not b.depth and not b.mesh and b.chance(0.05):
                # A near twin, which a compiler may take for the same value.
                with suppress(Unfit):
                    operation.write(b, x)
            return constrained(b, result) if b.mesh and b.chance(0.2) else result
    return x


def extended(b: Builder, x: Var, steps: int) -> Var:
    for _ in range(steps):
        x = _applied(b, x, _drawn(b, (), x), ())
    return x


def chain(b: Builder, *, is_short: bool, wants_floats: bool) -> Var:
    if b.mesh and is_short:
        kinds: Sequence[Sequence[str]] = [_PARTITIONED] * b.rng.choice([1, 1, 2])
    else:
        first, second = b.rng.choice(THEMES) if b.chance(0.85) else ((), ())
        kinds = [first, second, first, second][: 1 if first == _CONTROL else b.rng.choice([2, 2, 3, 3, 4])]
    names = [_drawn(b, kinds[0])]
    for each in kinds[1:]:
        names.append(names[-1] if names[-1] in (each or OPERATIONS) and b.chance(0.3) else _drawn(b, each))
    # Some rewrites need constants at every step, and others none.
    b.splat_share = b.rng.choice([0.1, 0.4, 0.8, 0.8])
    x = _start(b, [OPERATIONS[name] for name in names[:2]], wants_floats)
    for name, others in zip(names, kinds, strict=True):
        x = _applied(b, x, name, others)
    return x


def _start(b: Builder, operations: Sequence[Operation], wants_floats: bool) -> Var:
    """A value that suits the first operations, as far as one can."""
    first, last = operations[0], operations[-1]
    earlier = [var for var in b.scope.values() if first.takes(var) and last.takes(var)]
    if earlier and b.chance(0.15):
        return b.rng.choice(earlier)
    kinds = "".join(kind for kind in first.kinds if kind in last.kinds) or first.kinds
    dtype = b.dtype("f" if wants_floats and "f" in kinds else kinds)
    rank = max(first.rank, last.rank)
    shape = draws.shape(b.rng, rank + (rank in (1, 2) and b.chance(0.3)), sharded=bool(b.mesh))
    if b.chance(0.07) and shape and dtype != "bool":
        return b.named(b.iota(shape, dtype))
    # An elementwise operation meets constants as its other operand.
    return (
        b.named(b.operand(shape, dtype))
        if b.chance(0.2 if first.rank else 0.04)
        else b.argument(shape, dtype)
    )
