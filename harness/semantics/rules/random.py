"""Keys, their bits, and the samplers that are primitives."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.semantics import keys
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules import generators
from jax_conformance.harness.semantics.rules.generators import BACKEND_DEFINED, GENERATORS, KEY_WORDS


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


def _advances(operands: Arrays, results: Arrays) -> Iterator[Measure]:
    (before,), (after, bits) = operands, results
    yield holds("state-changes", (after != before).any(-1) | (not bits.size), "the state came back unchanged")


def _in_range(operands: Arrays, draws: np.ndarray) -> Iterator[Measure]:
    low, high = operands
    is_defined = low < high and np.isfinite(float(high) - float(low))
    yield holds("range", (low <= draws) & (draws < high) | (not is_defined), "outside [a, b)")


def _gamma_support(
    operands: Arrays, draws: np.ndarray, *, log_space: bool, operand_dtypes: Sequence[str]
) -> Iterator[Measure]:
    is_defined = (operands[1] >= dtypes.tiny(operand_dtypes[1])) & np.isfinite(operands[1])
    yield holds("support", (draws >= (-np.inf if log_space else 0)) | ~is_defined, "no gamma variate")


def _poisson_support(operands: Arrays, draws: np.ndarray, *, dtype: Any) -> Iterator[Measure]:
    rate = operands[1]
    # Nearer to the end of its type, a count may wrap.
    is_defined = (rate >= 0) & (rate < np.iinfo(dtype).max / 4)
    yield holds("support", np.where(rate == 0, draws == 0, draws >= 0) | ~is_defined, "no Poisson variate")


RULES: Rules = {
    **{impl: Rule(partial(_block, impl)) for impl in GENERATORS},
    "random_wrap": Rule(_wrap),
    "random_unwrap": Rule(keys.unwrap),
    "random_clone": Rule(lambda key: key),
    "random_seed": Rule(_seed),
    "random_split": Rule(_split),
    "random_fold_in": Rule(_fold_in),
    "random_bits": Rule(_bits),
    "rng_bit_generator": Rule(reference=None, bound=None, contract=_advances),
    "rng_uniform": {"iuf": Rule(reference=None, bound=None, contract=_in_range)},
    # These reject and draw again, so one rounding may change a value altogether.
    "random_gamma": Rule(reference=None, bound=None, contract=_gamma_support),
    "random_poisson": Rule(reference=None, bound=None, contract=_poisson_support),
}
