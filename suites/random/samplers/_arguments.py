"""What every sampler's harness shares: keys as inputs, keywords that a JAX may lack, and JAX's flags."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Requires, dtypes
from jax_conformance.harness.semantics.rules.generators import KEY_WORDS
from jax_conformance.suites.random._keys import DEFAULT, flags, random_words

# Every stream's oracle assumes these flags.
sampler_harness = partial(Harness, context=flags())


def key_data(rng: Generator, impl: str = DEFAULT) -> np.ndarray:
    return random_words(rng, KEY_WORDS[impl])


def keyed(*arguments: np.ndarray, impl: str = DEFAULT) -> Callable[[Generator], tuple[np.ndarray, ...]]:
    """An input of a fresh key and fixed further arguments."""
    return lambda rng: (key_data(rng, impl), *arguments)


def wrap(data: Any, impl: str = DEFAULT) -> Any:
    return jax.random.wrap_key_data(data, impl=impl)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def keywords_of(primitive: str, options: Mapping[str, Any]) -> Requires:
    """Skips the case under a JAX whose sampler lacks one of the keywords."""
    known = inspect.signature(getattr(jax.random, primitive)).parameters
    missing = [name for name in options if name not in known]
    return Requires(api=f"jax.random.{primitive}.{missing[0]}") if missing else Requires()


def fits(values: Any, dtype: str) -> bool:
    """Whether `dtype` holds the values without overflow or underflow."""
    sizes = np.abs(np.asarray(values, np.float64))
    return all(dtypes.tiny(dtype) <= size <= dtypes.huge(dtype) for size in sizes.flat if 0 < size < math.inf)
