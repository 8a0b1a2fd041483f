"""Samplers that pick or arrange the members of a population."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, dtypes, grid, harnesses, holds, inputs
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.harness.semantics.rules import generators
from jax_conformance.suites.random._keys import DEFAULT
from jax_conformance.suites.random.samplers._arguments import key_data, keyed, sampler_harness, wrap
from jax_conformance.suites.random.samplers._elementwise import Shape
from jax_conformance.suites.random.samplers._laws import Integers, Table
from jax_conformance.suites.random.samplers._statistics import judge
from jax_conformance.suites.random.samplers._streams import Source, agrees, same_stream

TRIALS = 2**15 + 3
# How many picks a trial without replacement makes.
PICKS = 3
# How many scores of one input are recomputed on the host.
STREAM_SCORES = 2**14

Logits = Callable[[Generator, int], np.ndarray]


def _masked(rng: Generator, size: int) -> np.ndarray:
    """Both ends, and about half of the rest, cannot be drawn."""
    logits = np.where(rng.random(size) < 0.5, -np.inf, rng.standard_normal(size))
    logits[[0, -1]], logits[1 : 1 + PICKS] = -np.inf, 0
    return logits


# The logarithms of weights. A trial without replacement needs PICKS of them to be finite.
LOGITS: dict[str, Logits] = {
    "ordinary": lambda rng, size: rng.standard_normal(size),
    "equal": lambda rng, size: np.zeros(size),
    "peaked": lambda rng, size: rng.permutation(np.linspace(-8, 4, size)),
    "masked": _masked,
    "shifted_down": lambda rng, size: rng.standard_normal(size) - 60,
    "shifted_up": lambda rng, size: rng.standard_normal(size) + 60,
}


def _weights(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(logits - logits.max()))


def _index_dtype(dtype: str) -> str:
    return "int64" if dtype in dtypes.NEEDS_X64 else "int32"


def check_picks(picks: np.ndarray, weights: np.ndarray) -> Iterator[Measure]:
    """`picks` is trials × picks. Each pick is in proportion to the weights of the members still left."""
    size, first = len(weights), picks[:, 0]
    yield from judge(first, Table(weights), "int64")
    if picks.shape[1] == 1:
        return
    ordered = np.sort(picks)
    yield holds("distinct", ordered[:, 1:] != ordered[:, :-1], "a member was picked twice")
    yield holds("support", Table(weights).pmf(picks) > 0, "picked a member that has no weight")
    if size**2 <= 1024:
        others = np.where(np.eye(size, dtype=bool), 0, weights)
        pairs = weights[:, None] * others / others.sum(1, keepdims=True)
        yield from judge(first * size + picks[:, 1], Table(pairs.ravel()), "int64", of="the first two picks")


def ranked_stream(picks: np.ndarray, scores: Interval) -> Measure:
    """Each pick may have had the greatest score of the members still left."""
    # A score kept in excess precision may be cut short rather than rounded when it is compared.
    scores = scores.within(1)
    trials, rivals = np.arange(len(picks)), scores.low.copy()
    differs = np.zeros(len(picks), bool)
    for pick in np.clip(picks, 0, rivals.shape[1] - 1).T:
        differs |= scores.high[trials, pick] < rivals.max(1)
        rivals[trials, pick] = -np.inf
    count = picks.shape[1]
    return agrees(
        differs, trials, lambda i: f"is {picks[i]}, and its bits give {np.argsort(-scores.high[i])[:count]}"
    )


@harnesses(
    "categorical",
    grid(dtype=["float32"], n=[13], tier="smoke"),
    grid(dtype=dtypes.FLOAT, n=[13]),
    grid(dtype=["float32", "bfloat16"], n=[1000]),
    grid(dtype=["float32"], n=[13], axis=[0], replace=[True, False]),
    grid(dtype=dtypes.FLOAT, n=[13, 1000], replace=[True, False], tier="full"),
    grid(dtype=dtypes.FLOAT, n=[13], mode=["high"], tier="full"),
    grid(dtype=["float32"], n=[13], mode=["highest"], tier="full"),
    grid(dtype=["float32"], n=[13], variant=["vmap", "eager"], tier="full"),
)
def categorical(dtype: str, n: int, axis: int = -1, replace: bool = True, mode: str | None = None) -> Harness:
    """The trials are the batch of the logits, so that `axis` has something to differ from."""
    trials = TRIALS if n < 100 else 2**11 + 3
    count = 1 if replace else PICKS

    def draw(data: Any, logits: Any) -> Any:
        batch = jnp.moveaxis(jnp.broadcast_to(logits, (trials, n)), -1, axis)
        shape = None if replace else (count, trials)
        picks = jax.random.categorical(wrap(data), batch, axis, shape, replace, mode)
        return picks.reshape(count, trials).T

    def check(args: Sequence[np.ndarray], picks: np.ndarray) -> Iterator[Measure]:
        key, logits = args
        yield from check_picks(picks, _weights(logits))
        trial, member = np.ogrid[: STREAM_SCORES // n, :n]
        places = member * trials + trial if axis == 0 else trial * n + member
        noise = Source(key, places, trials * n, dtype).gumbel(mode or "low")
        yield ranked_stream(picks[: trial.size], noise + logits)

    def arguments(logits: Logits, rng: Generator) -> tuple[np.ndarray, ...]:
        return key_data(rng), dtypes.cast(logits(rng, n), dtype)

    # A softmax does not change when all its logits are shifted, however far.
    far: dict[str, Logits] = {"shifted_far": lambda rng, n: np.full(n, -1 / dtypes.eps(dtype))}
    return sampler_harness(
        fn=draw,
        inputs={name: partial(arguments, logits) for name, logits in (LOGITS | far).items()},
        check=check,
        returns=Spec(_index_dtype(dtype) if replace else "int32", (trials, count)),
    )


def _inverted_stream(source: Source, picks: np.ndarray, weights: np.ndarray) -> Measure:
    """A pick is the first member whose running total reaches the whole times 1 - u."""
    slack = len(weights) * dtypes.eps(source.dtype)
    totals, target = np.cumsum(weights) / weights.sum(), 1 - source.unit()
    first, last = np.searchsorted(totals, [target.low * (1 - slack), target.high * (1 + slack)])
    differs = (picks < first) | (picks > last)
    return agrees(differs, source.places, lambda i: f"is {picks[i]}, and its bits give {first[i]}")


@harnesses(
    "choice",
    grid(dtype=["float32"], n=[13], tier="smoke"),
    grid(dtype=dtypes.FLOAT, n=[13]),
    grid(dtype=["float32", "bfloat16"], n=[1000]),
    grid(dtype=["float32"], n=[100_003]),
    grid(dtype=["float32"], n=[13], replace=[False]),
    grid(dtype=dtypes.FLOAT, n=[13], replace=[False], mode=[None, "high"], tier="full"),
    grid(dtype=["float64"], n=[100_003], tier="full"),
    aspect="weighted",
)
def weighted_choice(dtype: str, n: int, replace: bool = True, mode: str | None = None) -> Harness:
    trials = TRIALS if n < 10_000 else 2**20
    count = 1 if replace else PICKS

    def draw(data: Any, p: Any) -> Any:
        if replace:
            return jax.random.choice(wrap(data), n, (trials, 1), p=p)
        keys = jax.random.split(wrap(data), trials)
        return jax.vmap(lambda key: jax.random.choice(key, n, (count,), replace=False, p=p, mode=mode))(keys)

    def check(args: Sequence[np.ndarray], picks: np.ndarray) -> Iterator[Measure]:
        key, weights = args
        yield from check_picks(picks, weights)
        if replace:
            source = Source.whole(key, (STREAM_SCORES,), dtype)
            yield _inverted_stream(source, picks[:STREAM_SCORES, 0], weights)
        else:
            keys = generators.split(DEFAULT, key, (STREAM_SCORES // n, 1))
            source = Source.whole(keys, (n,), dtype)
            yield ranked_stream(
                picks[: len(keys)], source.gumbel(mode or "low") + source.exactly(weights).log()
            )

    def arguments(logits: Logits, rng: Generator) -> tuple[np.ndarray, ...]:
        weights = _weights(logits(rng, n))
        # Zero rather than subnormal, which a backend may or may not flush.
        p = np.where(weights / weights.sum() < dtypes.tiny(dtype), 0, weights / weights.sum())
        return key_data(rng), dtypes.cast(p, dtype)

    names = ("ordinary", "equal", "peaked", "masked")
    return sampler_harness(
        fn=draw,
        inputs={name: partial(arguments, LOGITS[name]) for name in names},
        check=check,
        returns=Spec(_index_dtype(dtype), (trials, count)),
    )


@harnesses("choice", grid(dtype=["float32"]), aspect="zero_tail")
def choice_of_millions(dtype: str) -> Harness:
    """Running totals of millions of weights round, and the members after the last weight must not gain."""
    weighted, size = 5_000_000, 7_000_000

    def arguments(key: Sequence[int], rng: Generator) -> tuple[np.ndarray, ...]:
        return np.array(key, np.uint32), dtypes.cast(
            np.where(np.arange(size) < weighted, 1 / weighted, 0), dtype
        )

    return sampler_harness(
        fn=lambda data, p: jax.random.choice(wrap(data), size, (size,), p=p),
        inputs={"key_zero": partial(arguments, (0, 0))},
        check=lambda args, picks: judge(picks, Integers(weighted), "int32"),
        returns=Spec("int32", (size,)),
    )


def shuffled(key: np.ndarray, values: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Stable sorts by fresh 32-bit keys, until ties among `size` elements are unlikely to have survived.

    With several keys, the leading axis of `values` has a member for each.
    """
    shape_for_one_key = values.shape[1:] if key.ndim > 1 else values.shape
    source = Source.whole(key, shape_for_one_key, "uint32")
    for _ in range(math.ceil(3 * math.log(max(size, 1)) / math.log(2**32 - 1))):
        source, sorting = source.split()
        values = np.take_along_axis(values, np.argsort(sorting.bits(32), axis, kind="stable"), axis)
    return values


def check_orders(orders: np.ndarray, size: int) -> Iterator[Measure]:
    """`orders` is trials × the first places of a shuffle of `size` members."""
    length = orders.shape[1]
    arrangements = np.array(list(itertools.permutations(range(size), length)))
    digits = size ** np.arange(length)
    yield holds("support", (orders >= 0) & (orders < size), "picked what is not a member")
    yield from judge(
        orders @ digits, Table(np.bincount(arrangements @ digits)), "int64", of="the arrangement"
    )


@harnesses(
    ["permutation", "choice"],
    grid(primitive=["permutation"], dtype=["int32"]),
    grid(dtype=["int32"], tier="full"),
    aspect="orders",
)
def all_orders(primitive: str, dtype: str) -> Harness:
    """Every arrangement of a few members is as likely as any other."""
    size, length = (4, 4) if primitive == "permutation" else (6, PICKS)

    def one(key: Any) -> Any:
        if primitive == "permutation":
            return jax.random.permutation(key, size)
        return jax.random.choice(key, size, (length,), replace=False)

    def check(args: Sequence[np.ndarray], orders: np.ndarray) -> Iterator[Measure]:
        yield from check_orders(orders, size)
        members = np.broadcast_to(np.arange(size), (TRIALS, size))
        expected = shuffled(generators.split(DEFAULT, args[0], (TRIALS, 1)), members, axis=-1, size=size)
        yield same_stream(orders, expected[:, :length], np.arange(orders.size))

    return sampler_harness(
        fn=lambda data: jax.vmap(one)(jax.random.split(wrap(data), TRIALS)),
        inputs={"ordinary": keyed()},
        check=check,
        returns=Spec(dtype, (TRIALS, length)),
    )


@harnesses(
    "permutation",
    # From 1,626 elements there are two sorts, and from 2.7 million three. Some of 200,003 sort keys tie.
    grid(dtype=["int32"], shape=[(200_003,)], tier="smoke"),
    grid(dtype=["int32"], shape=[(0,), (1,), (1625,)]),
    grid(dtype=["float32"], shape=[(33, 65)], axis=[0, 1], independent=[False, True]),
    grid(dtype=["bfloat16", "float64"], shape=[(1031,)]),
    grid(dtype=dtypes.ALL, shape=[(1031,)], tier="full"),
    grid(dtype=["int32"], shape=[(3_000_001,)], tier="full"),
    grid(dtype=["float32"], shape=[(32, 64)], independent=[True], variant=["vmap", "sharded"], tier="full"),
    grid(
        dtype=["float32"],
        shape=[(5, 7, 9), (3, 6, 1, 4)],
        axis=[0, 1, -1],
        independent=[False, True],
        tier="full",
    ),
)
def permutation(dtype: str, shape: Shape, axis: int = 0, independent: bool = False) -> Harness:
    def check(args: Sequence[np.ndarray], mixed: np.ndarray) -> Iterator[Measure]:
        key, values = args
        yield holds("support", np.sort(mixed, axis) == np.sort(values, axis), "the members have changed")
        if dtype == "int32" and mixed.size:
            yield from judge(mixed, Integers(mixed.size), dtype)
        if independent or values.ndim == 1:
            expected = shuffled(key, values, axis=axis, size=values.size)
        else:
            expected = values.take(shuffled(key, np.arange(shape[axis]), axis=0, size=shape[axis]), axis)
        yield same_stream(mixed, expected, np.arange(mixed.size))

    def arguments(rng: Generator) -> tuple[np.ndarray, ...]:
        numbered = np.arange(math.prod(shape), dtype="int32").reshape(shape)
        return key_data(rng), numbered if dtype == "int32" else inputs.normal(rng, shape, dtype)

    return sampler_harness(
        fn=lambda data, values: jax.random.permutation(wrap(data), values, axis, independent),
        inputs={"ordinary": arguments},
        check=check,
        returns=Spec(dtype, shape),
    )


@harnesses(
    "choice",
    grid(dtype=["float32"], axis=[1]),
    grid(dtype=["float32", "int8"], axis=[0, 1, -1], replace=[True, False], tier="full"),
    aspect="slices",
)
def choice_of_slices(dtype: str, axis: int, replace: bool = True) -> Harness:
    """Without weights, from an array whose slices along `axis` hold their own number."""
    population = (11, 13, 7)
    size = population[axis]
    shape = (129, 33) if replace else (2, 3)
    before, after = population[: axis % 3], population[axis % 3 + 1 :]

    def check(args: Sequence[np.ndarray], slices: np.ndarray) -> Iterator[Measure]:
        flat = slices.reshape(math.prod(before), math.prod(shape), -1).astype(np.int64)
        picks, source = flat[0, :, 0], Source.whole(args[0], (math.prod(shape),), "int32")
        yield holds("support", flat == picks[:, None], "a slice was not taken whole")
        yield from judge(picks, Integers(size), "int64")
        expected = (
            source.offsets(size, 32) if replace else shuffled(args[0], np.arange(size), axis=0, size=size)
        )
        yield same_stream(picks, expected[: picks.size], source.places)

    return sampler_harness(
        fn=lambda data, members: jax.random.choice(wrap(data), members, shape, replace, axis=axis),
        inputs={"ordinary": keyed(np.indices(population)[axis].astype(dtype))},
        check=check,
        returns=Spec(dtype, (*before, *shape, *after)),
    )


@harnesses(
    "choice",
    grid(
        dtype=["float32"],
        population=[(), (13,), (2, 13, 1)],
        shape=[(), (2, 1, 3)],
        replace=[True, False],
        weighted=[False, True],
        tier="full",
    ),
    aspect="forms",
)
def choice_forms(dtype: str, population: Shape, shape: Shape, replace: bool, weighted: bool) -> Harness:
    """Each form of the population and the result picks the same members. One of no shape is a count."""
    size, axis, count = 13, len(population) // 2, math.prod(shape)
    members = np.arange(math.prod(population or (size,)), dtype="int32").reshape(population or size)
    result = (*population[:axis], *shape, *population[axis + 1 :])

    def draw(data: Any, p: Any) -> Any:
        a = members if population else size
        return jax.random.choice(wrap(data), a, shape, replace, p if weighted else None, axis)

    def check(args: Sequence[np.ndarray], slices: np.ndarray) -> Iterator[Measure]:
        (key, weights), picks = args, slices.ravel()[:count]
        whole = members.take(picks, axis, mode="clip").reshape(result)
        yield holds("support", slices == whole, "a slice was not taken whole")
        source = Source.whole(key, (count if replace else size,), dtype)
        if weighted and replace:
            yield _inverted_stream(source, picks, weights)
        elif weighted:
            yield ranked_stream(picks[None], (source.gumbel() + source.exactly(weights).log())[None])
        else:
            order = source.offsets(size, 32) if replace else shuffled(key, np.arange(size), axis=0, size=size)
            yield same_stream(picks, order[:count], np.arange(count))

    def arguments(rng: Generator) -> tuple[np.ndarray, ...]:
        return key_data(rng), rng.dirichlet(np.ones(size)).astype(dtype)

    # A call makes few picks, and a wrong one may be right by chance.
    keys = {f"ordinary#{number}": arguments for number in range(1, 9)}
    return sampler_harness(fn=draw, inputs=keys, check=check, returns=Spec("int32", result))
