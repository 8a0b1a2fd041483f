"""What all contracts share: inputs from families, and the way to the judge of a rule or of their own."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, dtypes, oracle_for
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.linalg.arrays import adjoint
from jax_conformance.harness.semantics.rules.linalg.gauge import Measures
from jax_conformance.harness.semantics.rules.linalg.members import judge_members, stacked
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._matrices import Families, Family, Shape

Function = Callable[..., Any]
Check = Callable[[Arrays, Arrays], Iterable[Measure]]
# Builds the arguments of one call, in double precision.
Draw = Callable[[Generator], Sequence[np.ndarray]]

# Families that survive rounding to whole numbers, and those that a 16-bit type has the range for.
_WHOLE = ("whole", "dominant", "identity", "permutation")
_NARROW = (*_WHOLE, "normal", "condition_2", "definite", "diagonal", "zero")
# A family costs seconds past this many elements. These few see what changes with size.
_SLOW_SIZE = 300 * 300
_ESSENTIAL = (
    *("normal", "condition_2", "condition_sqrt", "geometric", "repeated", "identity", "near_overflow"),
    *("indefinite#3", "singular#3", "with_nan#2", "unread_nan"),
)


def working(dtype: str) -> str:
    """The dtype that a function computes in; integers are promoted."""
    return dtype if dtypes.is_inexact(dtype) else "float32"


def result(dtype: str, *shape: int) -> Spec:
    return Spec(working(dtype), shape)


def real_result(dtype: str, *shape: int) -> Spec:
    return Spec(dtypes.real_of(working(dtype)), shape)


def count_result(dtype: str, *shape: int) -> Spec:
    """JAX's default integer, which follows the 64-bit mode."""
    return Spec("int64" if dtype in dtypes.NEEDS_X64 else "int32", shape)


def draws(families: Families, dtype: str, shape: Shape, *others: Shape) -> dict[str, Draw]:
    """A matrix from each family that makes sense here, and normal operands of the `others` shapes."""

    def draw(family: Family, rng: Generator) -> list[np.ndarray]:
        filler = matrices.normal if dtypes.is_inexact(dtype) else matrices.whole
        return [family(rng, shape, working(dtype)), *(filler(rng, each, dtype) for each in others)]

    if 0 in shape:
        return {"empty": partial(draw, matrices.zero)}
    names: Container[str] = families
    if not dtypes.is_inexact(dtype):
        names = _WHOLE
    elif dtype in dtypes.HALF:
        names = _NARROW
    elif shape[-2] * shape[-1] > _SLOW_SIZE:
        names = _ESSENTIAL
    return {
        name: partial(draw, family)
        for name, family in families.items()
        if name in names and (name != "mixed" or len(shape) > 2)
    }


def derived(inputs: Mapping[str, Draw], make: Callable[..., Sequence[np.ndarray]]) -> dict[str, Draw]:
    """Inputs whose arguments are `make(*arguments)`."""

    def draw(source: Draw, rng: Generator) -> Sequence[np.ndarray]:
        return make(*source(rng))

    return {name: partial(draw, source) for name, source in inputs.items()}


def rounded(inputs: Mapping[str, Draw], dtype: str) -> dict[str, Callable[[Generator], tuple[Any, ...]]]:
    """Casts every argument but those that hold indices."""

    def build(draw: Draw, rng: Generator) -> tuple[np.ndarray, ...]:
        return tuple(arg if arg.dtype == np.int32 else dtypes.cast(arg, dtype) for arg in draw(rng))

    return {name: partial(build, draw) for name, draw in inputs.items()}


def with_junk(families: Families, unread: np.ndarray) -> dict[str, Family]:
    """Overwrites the elements that must not be read: with finite junk, and in `unread_nan` with NaN."""

    def overwrite(family: Family, junk: float, rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return np.where(unread, junk * rng.uniform(1, 2, shape), family(rng, shape, dtype))

    overwritten: dict[str, Family] = {
        name: partial(overwrite, family, 3.0) for name, family in families.items()
    }
    return overwritten | {"unread_nan": partial(overwrite, next(iter(families.values())), np.nan)}


def hermitian_storage(
    families: Families, n: int, *, lower: bool, symmetrize: bool
) -> tuple[Families, Callable[[np.ndarray], np.ndarray]]:
    """Families as a function with these options takes them, and the matrix that it must then see."""
    if not symmetrize:
        below = np.tri(n, k=-1, dtype=bool)
        unread = below.T if lower else below
        return with_junk(families, unread), lambda a: np.where(unread, adjoint(a), a)

    def asymmetric(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        skew = matrices.normal(rng, shape, dtype) / (4 * n**0.5)
        return next(iter(families.values()))(rng, shape, dtype) + skew - adjoint(skew)

    return {**families, "asymmetric": asymmetric}, matrices.hermitian_part


def contract(
    fn: Function,
    dtype: str,
    batch: Shape,
    inputs: Mapping[str, Draw],
    returns: Any,
    judge: Callable[..., Measures],
    *,
    read: Callable[[np.ndarray], np.ndarray] = lambda a: a,
    fails: Callable[..., np.ndarray] | None = None,
) -> Harness:
    """For a function that is no one primitive. See `judge_members` for `judge` and `fails`.

    `read` maps the first argument to the matrix that it stands for.
    """

    def check(args: Arrays, outputs: Arrays) -> Measures:
        first, *rest = stacked(batch, args)
        return judge_members(judge, [read(first), *rest], stacked(batch, outputs), fails)

    return by_rule(fn, dtype, inputs, returns, check)


def rule_check(primitive: str, dtype: str, **params: Any) -> Check:
    """The contract of a primitive's rule, with these jaxpr params."""
    check = oracle_for(primitive, working(dtype), strict=True, **params).check
    assert check is not None
    return check


def by_rule(fn: Function, dtype: str, inputs: Mapping[str, Draw], returns: Any, check: Check) -> Harness:
    """`check` gets a list of the outputs, and a first argument of floats."""

    def adapted(args: Arrays, outputs: Any) -> Iterable[Measure]:
        return check([args[0] + 0.0, *args[1:]], jax.tree.leaves(outputs))

    return Harness(fn=fn, inputs=rounded(inputs, dtype), check=adapted, returns=returns)
