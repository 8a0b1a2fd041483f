"""Typed PRNG keys on the host: structured arrays, so that NumPy moves a key as it moves any element."""

import numpy as np


def key_dtype(impl: str, words: int) -> np.dtype:
    """Its one field has the name of the generator."""
    return np.dtype([(impl, np.uint32, (words,))])


def impl_of(dtype: np.dtype) -> str | None:
    """None for any dtype but a key's."""
    return dtype.names[0] if dtype.names and dtype[0].base == np.uint32 else None


def wrap(words: np.ndarray, impl: str) -> np.ndarray:
    keys = np.empty(words.shape[:-1], key_dtype(impl, words.shape[-1]))
    keys[impl] = words
    return keys


def unwrap(values: np.ndarray) -> np.ndarray:
    """The words of keys, along a new last axis. Any other array is returned as it is."""
    impl = impl_of(values.dtype)
    return np.asarray(values[impl]) if impl else values
