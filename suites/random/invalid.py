"""Invalid seeds, keys and dtypes, which every backend must refuse."""

from collections.abc import Callable
from typing import Any

from jax import lax, random

from jax_conformance import Harness, Raises, grid, harnesses
from jax_conformance.suites.random._keys import flags, random_words

# Each function is given the data of three keys. The patterns are loose, since JAX rewords its messages.
FLAWS: dict[str, dict[str, tuple[Callable[[Any], Any], str]]] = {
    "key": {
        "float_seed": (lambda data: random.key(data[0, 0].astype("float32")), "integer"),
        "array_of_seeds": (lambda data: random.key(data[0]), "scalar"),
        "key_as_seed": (lambda data: random.key(random.wrap_key_data(data[0])), "key"),
        "unknown_generator": (lambda data: random.key(data[0, 0], impl="mersenne"), "mersenne"),
    },
    "wrap_key_data": {
        "word_count": (lambda data: random.wrap_key_data(data.T), "shape"),
        "signed_words": (lambda data: random.wrap_key_data(data.astype("int32")), "uint32"),
    },
    "split": {"array_of_keys": (lambda data: random.split(data), "single key")},
    "fold_in": {
        "array_of_keys": (lambda data: random.fold_in(data, 1), "single key"),
        "array_of_numbers": (lambda data: random.fold_in(data[0], data[1]), "scalar"),
    },
    "bits": {
        "array_of_keys": (lambda data: random.bits(data), "single key"),
        "signed_dtype": (lambda data: random.bits(data[0], dtype="int32"), "unsigned"),
    },
    "rng_bit_generator": {
        "float_dtype": (lambda data: lax.rng_bit_generator(data[:2].ravel(), (3,), "float32"), "dtype"),
    },
}


@harnesses(
    list(FLAWS),
    *(grid(primitive=[name], dtype=["uint32"], flaw=list(each)) for name, each in FLAWS.items()),
    aspect="invalid",
)
def invalid_arguments(primitive: str, flaw: str) -> Harness:
    fn, message = FLAWS[primitive][flaw]
    return Harness(
        fn=fn,
        inputs={"random": lambda rng: (random_words(rng, 3, 2),)},
        raises=Raises((TypeError, ValueError), message),
        context=flags(),
    )
