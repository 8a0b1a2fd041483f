"""The rows that most operations share. Each helper varies one axis at a time around a base case."""

from collections.abc import Sequence
from typing import Any

from jax_conformance import dtypes, grid

LAPACK = ("float32", "float64", "complex64", "complex128")
SINGLE = ("float32", "complex64")
DOUBLE = ("float64", "complex128")
# No LAPACK routine takes these; a table says which backends refuse them.
UNUSUAL = (*dtypes.HALF, "int32")
BOTH = (False, True)


def orders(*sizes: int, square: bool) -> dict[str, Sequence[Any]]:
    return {"n": sizes} if square else {"shape": [(n, n) for n in sizes]}


def usual(*, square: bool = True, switches: Sequence[int] = (32, 33, 129)) -> list[Any]:
    """Sizes, dtypes, batches and variants. `switches` are orders at which some backend changes algorithm."""

    def sized(*sizes: int, **axes: Any) -> Any:
        return grid(**{"dtype": ["float32"], **orders(*sizes, square=square), **axes})

    return [
        sized(67, tier="smoke"),
        # Many small members: the mean error is then sharp, and batched kernels take over.
        sized(3, batch=[(260,)], dtype=SINGLE, tier="smoke"),
        sized(3, batch=[(260,)], dtype=DOUBLE),
        sized(0, 1, 2, 4, *switches),
        sized(2, 65, dtype=["complex64"]),
        sized(33, dtype=DOUBLE),
        sized(3, batch=[(16,)], dtype=UNUSUAL),
        sized(17, batch=[(2, 3)]),
        sized(5, batch=[(0,)]),
        sized(5, variant=["vmap", "eager", "export"]),
        sized(5, batch=[(8,)], variant=["sharded"], layout=["y__"]),
        sized(1, 4, 32, 64, 128, 257, dtype=LAPACK, tier="full"),
        sized(33, batch=[(1,), (40,)], dtype=SINGLE, tier="full"),
    ]
