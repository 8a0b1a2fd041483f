"""Keys derived along different paths are different keys, whatever the generator."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from jax_conformance import Harness, Measure, Spec, grid, harnesses
from jax_conformance.harness.semantics.rules.generators import KEY_WORDS
from jax_conformance.suites.random._keys import DEFAULT, EVERY_GENERATOR, flags, key_inputs
from jax_conformance.suites.random._quality import repeats

CHILDREN = 6
# Loops, because under vmap unsafe_rbg uses only the first member of a batch.
DERIVE: dict[str, Callable[[jax.Array], jax.Array]] = {
    "split": lambda key: random.split(key, CHILDREN),
    "fold_in": lambda key: lax.map(partial(random.fold_in, key), jnp.arange(CHILDREN)),
}


def judge_tree(root: np.ndarray, children: np.ndarray, grandchildren: np.ndarray) -> Iterator[Measure]:
    paths = [(), *np.ndindex(CHILDREN), *np.ndindex(CHILDREN, CHILDREN)]
    keys = np.vstack([root, children, *grandchildren])
    yield repeats("children", keys[: 1 + CHILDREN])
    # Two parents that collide by chance, as 32-bit keys can, have the same children too.
    measure = repeats("grandchildren", keys, multiplicity=1 + CHILDREN)
    if not measure.ok:
        first, second = np.argwhere(np.triu((keys[:, None] == keys).all(-1), 1))[0]
        words = f"the paths {list(paths[first])} and {list(paths[second])} from the root give one key"
        measure = replace(measure, detail=f"{words}; {measure.error:.0f} of {len(keys)} keys are repeats")
    yield measure


@harnesses(
    ["split", "fold_in"],
    grid(primitive=["split"], dtype=["uint32"], impl=["unsafe_rbg"], tier="smoke"),
    grid(dtype=["uint32"], impl=EVERY_GENERATOR),
    grid(primitive=["split"], dtype=["uint32"], impl=[DEFAULT], partitionable=[False], tier="full"),
    grid(dtype=["uint32"], impl=["unsafe_rbg"], mixed=[True], tier="full"),
    aspect="collisions",
)
def family_tree(primitive: str, impl: str, mixed: bool = False, partitionable: bool = True) -> Harness:
    """Two generations by one operation, or if `mixed` the second by the other.

    No key is both split and folded: that is reuse, and split(key)[i] may rightly equal fold_in(key, i).
    """
    other = "fold_in" if primitive == "split" else "split"
    second = other if mixed else primitive
    words = KEY_WORDS[impl]

    def fn(data: jax.Array) -> Any:
        children = DERIVE[primitive](random.wrap_key_data(data, impl=impl))
        return random.key_data(children), random.key_data(lax.map(DERIVE[second], children))

    return Harness(
        fn=fn,
        inputs=key_inputs(words),
        check=lambda args, keys: judge_tree(*args, *keys),
        returns=[Spec("uint32", (CHILDREN, words)), Spec("uint32", (CHILDREN, CHILDREN, words))],
        context=flags(partitionable),
    )
