"""JAX's counter-based generators in NumPy, layer by layer: block function, seeding, split, fold_in, bits.

The block functions are those of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
1, 2, 3" (2011). Keys are their data: uint32 words on the last axis, after any axes of a batch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Words = list[np.ndarray]

_THREEFRY_ROUNDS, _PHILOX_ROUNDS = 20, 10
_KEY_PARITY = 0x1BD11BDA
_ROTATIONS: dict[int, list[tuple[int, ...]]] = {
    2: [(13,), (15,), (26,), (6,), (17,), (29,), (16,), (24,)],
    4: [(10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)],
}
_MULTIPLIERS = {2: (0xD256D193,), 4: (0xD2511F53, 0xCD9E8D57)}
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
# A hundred passes over the words are several times faster while they stay in the cache.
_CHUNK = 1 << 14


def threefry(key: Words, counter: Words) -> Words:
    size = len(counter)
    schedule = [*key, np.bitwise_xor.reduce(key) ^ np.uint32(_KEY_PARITY)]
    x = [word + addend for word, addend in zip(counter, key, strict=True)]
    for done in range(1, _THREEFRY_ROUNDS + 1):
        for pair, distance in enumerate(_ROTATIONS[size][(done - 1) % 8]):
            left, right = x[2 * pair], x[2 * pair + 1]
            left += right
            x[2 * pair + 1] = (right << distance | right >> (32 - distance)) ^ left
        if size == 4:
            x[1], x[3] = x[3], x[1]
        if done % 4 == 0:
            for i in range(size):
                x[i] += schedule[(done // 4 + i) % (size + 1)]
            x[-1] += done // 4
    return x


def philox(key: Words, counter: Words) -> Words:
    x = counter
    for _ in range(_PHILOX_ROUNDS):
        products = [word * np.uint64(m) for word, m in zip(x[::2], _MULTIPLIERS[len(x)], strict=True)]
        mixed = []
        for product, odd_word, word in zip(reversed(products), x[1::2], key, strict=True):
            mixed += [(product >> 32).astype(np.uint32) ^ odd_word ^ word, product.astype(np.uint32)]
        x = mixed
        key = [word + np.uint32(step) for word, step in zip(key, _KEY_INCREMENTS, strict=False)]
    return x


@dataclass(frozen=True)
class Generator:
    cipher: Callable[[Words, Words], Words]
    key_words: int
    block_words: int


GENERATORS = {
    "threefry2x32": Generator(threefry, key_words=2, block_words=2),
    "threefry4x32": Generator(threefry, key_words=4, block_words=4),
    "philox2x32": Generator(philox, key_words=1, block_words=2),
    "philox4x32": Generator(philox, key_words=2, block_words=4),
}
# Their bits are the backend's own. Both are seeded, and rbg derives keys, as two threefry2x32 keys.
BACKEND_DEFINED = ("rbg", "unsafe_rbg")
KEY_WORDS = {name: g.key_words for name, g in GENERATORS.items()} | dict.fromkeys(BACKEND_DEFINED, 4)


def block(impl: str, key: Any, counter: Any) -> np.ndarray:
    """The block function. Words are on the last axis, and the other axes broadcast."""
    key, counter = np.asarray(key, np.uint32), np.asarray(counter, np.uint32)
    batch = np.broadcast_shapes(key.shape[:-1], counter.shape[:-1])
    keys, counters = (
        np.broadcast_to(words, (*batch, words.shape[-1])).reshape(-1, words.shape[-1]).T
        for words in (key, counter)
    )
    out = np.empty(counters.shape, np.uint32)
    for start in range(0, out.shape[1], _CHUNK):
        part = np.s_[:, start : start + _CHUNK]
        out[part] = GENERATORS[impl].cipher(list(keys[part].copy()), list(counters[part].copy()))
    return out.T.reshape(*batch, len(out))


def _spread(numbers: Any, words: int, at: int) -> np.ndarray:
    """64-bit numbers as blocks of zeros with the high half in word `at` and the low half in the next."""
    numbers = np.asarray(numbers, np.uint64)
    out = np.zeros((*numbers.shape, words), np.uint32)
    out[..., at], out[..., at + 1] = numbers >> 32, numbers & 0xFFFFFFFF
    return out


def positions_in(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)


def _against(key_data: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Gives each key of a batch the axes that it needs to meet every element of `shape`."""
    return key_data.reshape(*key_data.shape[:-1], *[1] * len(shape), key_data.shape[-1])


def hash_counts(key_data: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """threefry2x32 before it was partitionable: the first half of the counts pairs with the second."""
    pairs = np.pad(counts.ravel(), (0, counts.size % 2)).reshape(2, -1).T
    first, second = np.moveaxis(block("threefry2x32", key_data[..., None, :], pairs), -1, 0)
    words = np.concatenate([first, second], -1)[..., : counts.size]
    return words.reshape((*key_data.shape[:-1], *counts.shape))


def seed(impl: str, seeds: np.ndarray) -> np.ndarray:
    """A seed is read as unsigned in its own width, so an int32 -1 and an int64 -1 give different keys."""
    numbers = seeds.astype(np.uint64 if seeds.dtype.itemsize == 8 else np.uint32)
    if impl in BACKEND_DEFINED:
        return np.tile(_spread(numbers, 2, at=0), 2)
    if impl == "threefry2x32":
        return _spread(numbers, 2, at=0)
    size, spread = KEY_WORDS[impl], _spread(numbers, GENERATORS[impl].block_words, at=0)
    if impl == "threefry4x32":
        return block(impl, spread, np.zeros(size))
    return block(impl, np.zeros(size), spread)[..., :size]


def fold_in(impl: str, key_data: np.ndarray, data: Any) -> np.ndarray:
    """The leading axes of `key_data` broadcast against `data`, which is taken modulo 2³²."""
    if impl == "rbg":
        return np.concatenate([fold_in("threefry2x32", half, data) for half in np.split(key_data, 2, -1)], -1)
    size = GENERATORS[impl].block_words
    counter = _spread(np.asarray(data).astype(np.uint32), size, at=size - 2)
    return block(impl, key_data, counter)[..., : KEY_WORDS[impl]]


def split(impl: str, key_data: np.ndarray, shape: Sequence[int], *, partitionable: bool = True) -> np.ndarray:
    if impl == "rbg":
        halves = np.split(key_data, 2, -1)
        return np.concatenate(
            [split("threefry2x32", h, shape, partitionable=partitionable) for h in halves], -1
        )
    if impl == "threefry2x32" and not partitionable:
        return hash_counts(key_data, positions_in((*shape, 2)))
    return fold_in(impl, _against(key_data, shape), positions_in(shape))


def blocks_at(impl: str, key_data: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The block behind the element at each row-major position of a draw."""
    return block(impl, key_data, _spread(positions, GENERATORS[impl].block_words, at=0))


def _blocks(impl: str, key_data: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return blocks_at(impl, _against(key_data, shape), positions_in(shape))


def join(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high.astype(np.uint64) << np.uint64(32) | low


def condense(blocks: np.ndarray, width: int) -> np.ndarray:
    """A block as one element: the xor of its words, truncated, or for 64 bits the xor of each half."""
    if width == 64:
        return join(*(np.bitwise_xor.reduce(half, -1) for half in np.split(blocks, 2, -1)))
    return np.bitwise_xor.reduce(blocks, -1).astype(f"uint{width}")


def earlier_wide_bits(impl: str, key_data: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The 64-bit stream of a four-word generator before JAX 0.12: the same blocks, condensed otherwise."""
    words = np.moveaxis(_blocks(impl, key_data, shape), -1, 0)
    return join(*(words[:2] ^ words[2:] if impl == "threefry4x32" else words[:2]))


def random_bits(
    impl: str, key_data: np.ndarray, width: int, shape: Sequence[int], *, partitionable: bool = True
) -> np.ndarray:
    if impl != "threefry2x32" or partitionable:
        return np.asarray(condense(_blocks(impl, key_data, shape), width))
    size, whole = math.prod(shape), (*key_data.shape[:-1], *shape)
    words = hash_counts(key_data, np.arange(math.ceil(size * width / 32)))
    if width == 64:
        return join(words[..., :size], words[..., size:]).reshape(whole)
    return np.ascontiguousarray(words, "<u4").view(f"<u{width // 8}")[..., :size].reshape(whole)


def streams(
    impl: str, key_data: np.ndarray, width: int, shape: Sequence[int], count: int, *, partitionable: bool
) -> list[np.ndarray]:
    """Several draws that share each block. Where one block is too small, the key is split first."""

    def blocks(key: np.ndarray) -> np.ndarray:
        if impl != "threefry2x32" or partitionable:
            return _blocks(impl, key, shape)
        return np.moveaxis(hash_counts(key, positions_in((2, *shape))), key.ndim - 1, -1)

    parts, sources = count * (2 if width == 64 else 1) // GENERATORS[impl].block_words, [key_data]
    if parts > 1:
        sources = list(np.moveaxis(split(impl, key_data, (parts,), partitionable=partitionable), -2, 0))
    words = np.concatenate(list(map(blocks, sources)), -1)
    return [np.asarray(condense(share, width)) for share in np.split(words, count, -1)]
