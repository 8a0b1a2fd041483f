"""Seeded arguments."""

import numpy as np


def normal(seed, *shape, mean=0.0, scale=1.0, dtype=np.float32):
    return np.random.default_rng(seed).normal(mean, scale, shape).astype(dtype)


def uniform(seed, low, high, *shape, dtype=np.float32):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def integers(seed, high, *shape):
    return np.random.default_rng(seed).integers(high, size=shape, dtype=np.int32)


def grid(low, high, count):
    return np.linspace(low, high, count, dtype=np.float32)
