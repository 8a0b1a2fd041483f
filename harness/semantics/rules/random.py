"""Keys, their bits, and the samplers that are primitives."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, Unjudged, listed
from jax_conformance.harness.semantics.rules import generators
from jax_conformance.harness.semantics.rules.distributions import (
    are_fair,
    are_uniform,
    gamma_cdf,
    log_gamma_cdf,
)
from jax_conformance.harness.semantics.rules.generators import BACKEND_DEFINED, GENERATORS, KEY_WORDS

# In eps: how far a sampler's arithmetic may move a draw.
ROUNDINGS = 4


def _known(impl: str | None) -> str:
    if impl not in KEY_WORDS:
        raise Unjudged(f"the generator {impl} has no reference")
    return impl


def _is_partitionable() -> bool:
    return bool(jax.config.jax_threefry_partitionable)  # type: ignore[attr-defined]


def _open(shape: Sequence[int], dtype: Any) -> np.ndarray:
    return np.ma.array(np.zeros(shape, dtype), mask=True)


def _block(impl: str, *words: np.ndarray) -> list[np.ndarray]:
    """The key's words come first, and then the counter's."""
    parts = words[: KEY_WORDS[impl]], words[KEY_WORDS[impl] :]
    blocks = generators.block(impl, *(np.stack(np.broadcast_arrays(*part), -1) for part in parts))
    return [blocks[..., i] for i in range(blocks.shape[-1])]


def _wrap(words: np.ndarray, *, impl: Any) -> np.ndarray:
    if len(impl.key_shape) != 1:
        raise Unjudged(f"a key of the generator {impl.name} is not one row of words")
    return keys.wrap(words, impl.name)


def _seed(seeds: np.ndarray, *, impl: Any) -> np.ndarray:
    return keys.wrap(generators.seed(_known(impl.name), seeds), impl.name)


def _split(key: np.ndarray, *, shape: Sequence[int]) -> np.ndarray:
    if (impl := _known(keys.impl_of(key.dtype))) == "unsafe_rbg":
        return _open((*key.shape, *shape), key.dtype)
    return keys.wrap(generators.split(impl, keys.unwrap(key), shape, partitionable=_is_partitionable()), impl)


def _fold_in(key: np.ndarray, data: np.ndarray) -> np.ndarray:
    if (impl := _known(keys.impl_of(key.dtype))) == "unsafe_rbg":
        return _open(np.broadcast_shapes(key.shape, data.shape), key.dtype)
    return keys.wrap(generators.fold_in(impl, keys.unwrap(key), data), impl)


def _bits(key: np.ndarray, *, bit_width: int, shape: Sequence[int], num_streams: int = 1) -> Arrays:
    impl, words, partitionable = _known(keys.impl_of(key.dtype)), keys.unwrap(key), _is_partitionable()
    if impl in BACKEND_DEFINED:
        return [_open((*key.shape, *shape), f"uint{bit_width}")] * num_streams
    if num_streams > 1:
        return generators.streams(impl, words, bit_width, shape, num_streams, partitionable=partitionable)
    # JAX promises one stream on every device, but not in every release.
    if bit_width == 64 and GENERATORS[impl].block_words == 4 and jax.__version_info__ < (0, 12):
        return [generators.earlier_wide_bits(impl, words, shape)]
    return [generators.random_bits(impl, words, bit_width, shape, partitionable=partitionable)]


def _has_new_key(key: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Equal keys give equal draws, so one of them counts. Keys are told apart by the sum of their words."""
    is_first = np.zeros(key.size, bool)
    is_first[np.unique(keys.unwrap(key).sum(-1, np.uint64), return_index=True)[1]] = True
    return _along(is_first.reshape(key.shape), draws)


def _along(batch: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The axes of a batch of keys lead those of its draws."""
    return np.broadcast_to(batch.reshape(batch.shape + (1,) * (draws.ndim - batch.ndim)), draws.shape)


def _children_differ(operands: Arrays, children: np.ndarray) -> Iterator[Measure]:
    def families(marks: np.ndarray) -> int:
        columns = np.broadcast_arrays(parents, marks)
        return len(set(zip(*(x.ravel().view(f"V{x.itemsize}").tolist() for x in columns), strict=True)))

    key, *data = operands
    if keys.impl_of(key.dtype) == "unsafe_rbg":
        parents, shape = _along(key, children), children.shape[key.ndim :]
        asked = data[0] if data else np.arange(math.prod(shape)).reshape(shape)
        differ = families(children) >= families(asked)
        yield holds("children", differ & (children != parents), "a key equals its parent or a sibling")


def _fair_bits(operands: Arrays, streams: Any) -> Iterator[Measure]:
    if keys.impl_of(operands[0].dtype) in BACKEND_DEFINED:
        for bits in listed(streams):
            yield from are_fair(bits[_has_new_key(operands[0], bits)])


def _generated(operands: Arrays, results: Arrays) -> Iterator[Measure]:
    (before,), (after, bits) = operands, results
    yield holds("state-changes", (after != before).any(-1) | (not bits.size), "the state came back unchanged")
    yield from are_fair(bits.ravel())


def _uniform(operands: Arrays, draws: np.ndarray, *, operand_dtypes: Sequence[str]) -> Iterator[Measure]:
    a, b, x = map(dtypes.extend, (*operands, draws))
    is_defined, down, up = a < b, 0, 1
    if dtypes.is_inexact(dtype := operand_dtypes[0]):
        down = up = ROUNDINGS * dtypes.spacing(float(max(abs(a), abs(b))), dtype) + dtypes.tiny(dtype)
        is_defined &= b - a <= dtypes.huge(dtype)
    # On a CPU a 16-bit draw does round up to b, and a wide range of integers does favour its low values.
    yield holds("range", (a <= x) & (x < b) | (not is_defined), "outside [a, b)")
    low, high = (np.float64((x - a + step) / (b - a)) for step in (-down, up))
    yield from are_uniform(low, high, is_defined)


def _gamma(
    operands: Arrays, draws: np.ndarray, *, log_space: bool, operand_dtypes: Sequence[str]
) -> Iterator[Measure]:
    (key, shape), dtype = operands, operand_dtypes[1]
    eps, tiny, huge = dtypes.eps(dtype), dtypes.tiny(dtype), dtypes.huge(dtype)
    x = np.clip(draws, -huge, huge)
    slack = ROUNDINGS * (eps * np.abs(x) + (eps if log_space else tiny))
    cdf, least = (log_gamma_cdf, -np.inf) if log_space else (gamma_cdf, 0)
    # A small shape takes a high power of a uniform. That uniform is 1 with a probability of eps.
    low = cdf(np.maximum(shape, eps), np.where(x - slack < max(least, -huge), least, x - slack))
    high = np.where(draws < least, 0, cdf(shape, np.maximum(draws, x) + slack))
    is_defined = (shape >= tiny) & np.isfinite(shape)
    yield from are_uniform(low, high, is_defined, _has_new_key(key, draws), grain=ROUNDINGS * eps)


def _poisson(operands: Arrays, draws: np.ndarray, *, dtype: Any) -> Iterator[Measure]:
    """JAX's own sampler fails this, rightly: it cancels from a rate of about 1e5.

    From a rate of 10, a uniform of 0 also lets it accept nearly any count, in about 3 draws of 1e9.
    """
    (key, rate), count = operands, draws.astype(np.float64)
    # JAX computes in float32, which skips large counts.
    slack = np.floor(dtypes.eps("float32") * np.abs(count))
    low, high = (1 - gamma_cdf(k, np.maximum(rate, 1e-300)) for k in (count - slack, count + slack + 1))
    # A small rate has steps so wide that they would hide much. A random point in the step is uniform.
    # The seed is one that the program's rates are unlikely to come from.
    point = low + np.random.default_rng(0x5D1C_93A7).random(draws.shape) * (high - low)
    # Nearer to the end of its type, a count may wrap.
    is_defined = (rate >= 0) & (rate < np.iinfo(dtype).max / 4)
    low, high = (np.where(slack, end, point) for end in (low, high))
    yield from are_uniform(low, high, is_defined, _has_new_key(key, draws))


RULES: Rules = {
    **{impl: Rule(partial(_block, impl)) for impl in GENERATORS},
    "random_wrap": Rule(_wrap),
    "random_unwrap": Rule(keys.unwrap),
    "random_clone": Rule(lambda key: key),
    "random_seed": Rule(_seed),
    "random_split": Rule(_split, contract=_children_differ),
    "random_fold_in": Rule(_fold_in, contract=_children_differ),
    "random_bits": Rule(_bits, contract=_fair_bits),
    "rng_bit_generator": Rule(reference=None, bound=None, contract=_generated),
    "rng_uniform": {"iuf": Rule(reference=None, bound=None, contract=_uniform)},
    # These reject and draw again, so one rounding may change a value altogether.
    "random_gamma": Rule(reference=None, bound=None, contract=_gamma),
    "random_poisson": Rule(reference=None, bound=None, contract=_poisson),
}
