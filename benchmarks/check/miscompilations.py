"""Publicly reported faults that need a whole program, or a parameter that no grid had crossed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@dataclass(frozen=True)
class Miscompilation:
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    # Worked out by hand. It tells whether this JAX has the fault.
    right: Any
    # What `check` must name.
    primitives: frozenset[str]


def _slice_of_slice(x: Any, first: Any, second: Any) -> Any:
    return lax.dynamic_slice(lax.dynamic_slice(x, [first], [5]), [second], [2])


def _count_in_twos(x: Any) -> Any:
    return lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 2, c[1] + 1), (0, x))[1]


def _scatter_with_no_index(x: Any, indices: Any, updates: Any) -> Any:
    return lax.scatter_add(x, indices, updates, lax.ScatterDimensionNumbers((), (0,), ()))


_Q, _K = 1e6 * np.random.default_rng(0).standard_normal((2, 5, 5), np.float32)

MISCOMPILATIONS = {
    "xla-49121": Miscompilation(
        fn=_slice_of_slice,
        args=(np.arange(12, dtype=np.int32), np.uint32(1), np.uint32(7)),
        right=[4, 5],
        primitives=frozenset({"dynamic_slice"}),
    ),
    "jax-38609": Miscompilation(
        fn=lambda q, k: jax.nn.softmax((q @ k.T) * 5**-0.5),
        args=(_Q, _K),
        right=np.eye(5)[(_Q @ _K.T).argmax(1)],
        primitives=frozenset({"mul", "sub"}),
    ),
    "jax-12233": Miscompilation(
        fn=lambda x, mask: x * mask.astype(jnp.float32),
        args=(np.float32([np.nan, np.inf]), np.zeros(2, bool)),
        right=[np.nan, np.nan],
        primitives=frozenset({"convert_element_type", "mul"}),
    ),
    "xla-48454": Miscompilation(
        fn=_count_in_twos, args=(np.float32(0),), right=1, primitives=frozenset({"while"})
    ),
    "xla-48716": Miscompilation(
        fn=_scatter_with_no_index,
        args=(np.float32([100]), np.zeros((4, 0), np.int32), np.float32([3, 5, 7, 9])),
        right=[124],
        primitives=frozenset({"scatter-add"}),
    ),
}
