"""Two results that are nearly alike, and meet. A compiler may factor them, or take them for one value."""

from contextlib import suppress

from jax_conformance.harness.fuzzing import draws
from jax_conformance.harness.fuzzing.builder import NAME, Builder, Operation, Unfit, Var, require

_MOST_REDRAWS = 5
_JOINERS: dict[str, dict[str, float]] = {
    "b": {"bitwise_and": 3, "bitwise_or": 3, "bitwise_xor": 1, "eq": 1},
    "c": {"add": 2, "sub": 1, "mul": 1},
    "f": {"add": 5, "sub": 3, "mul": 3, "div": 1, "max": 1.5, "min": 1, "lt": 0.7, "ge": 0.7, "eq": 0.5},
}
_INTEGER_JOINERS = _JOINERS["f"] | {"div": 0.3, "bitwise_and": 1, "bitwise_or": 1, "bitwise_xor": 1}


def twinned(b: Builder, x: Var, operation: Operation) -> Var:
    first = operation.write(b, x)
    named = [b.scope[name] for name in dict.fromkeys(NAME.findall(first.expression)) if name in b.scope]
    alike = [each for each in named if (each.shape, each.dtype) == (first.shape, first.dtype)]
    pick = b.rng.random()
    if pick < 0.2 and alike:
        second = b.rng.choice(alike)
    elif pick < 0.32 and len(alike) > 1:
        second = _substituted(b, first, {alike[0].text: alike[1], alike[1].text: alike[0]})
    elif pick < 0.62 and named:
        replaced = x if x in named and b.chance(0.8) else b.rng.choice(named)
        second = _substituted(b, first, {replaced.text: b.argument(replaced.shape, replaced.dtype)})
    else:
        second = _redrawn(b, x if b.chance(0.75) else b.argument(x.shape, x.dtype), operation, first)
    left, right = draws.shuffled(b.rng, [first, second])
    if first.rank and b.chance(0.08):
        return b.emit(f"lax.concatenate([{left}, {right}], {b.axis(first)})")
    return b.emit(f"lax.{draws.weighted(b.rng, _JOINERS.get(first.kind, _INTEGER_JOINERS))}({left}, {right})")


def _substituted(b: Builder, x: Var, others: dict[str, Var]) -> Var:
    return b.emit(NAME.sub(lambda name: str(others.get(name[0], name[0])), x.expression))


def _redrawn(b: Builder, x: Var, operation: Operation, first: Var) -> Var:
    """With other params or further operands, and a result of the same type."""
    for _ in range(_MOST_REDRAWS):
        with suppress(Unfit), b.tentatively():
            second = operation.write(b, x)
            require((second.shape, second.dtype) == (first.shape, first.dtype))
            require(not first.expression or second.expression != first.expression)
            return second
    return _substituted(b, first, {x.text: b.argument(x.shape, x.dtype)}) if first.expression else first
