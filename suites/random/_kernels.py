"""What the Pallas cases share. Pallas is imported on use, so that other cases do not depend on it."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax

from jax_conformance.suites.random._keys import flags

PALLAS_TPU = "jax.experimental.pallas.tpu"
Pair = tuple[int, int]


class Pallas(NamedTuple):
    """The two modules, under their usual names."""

    pl: Any
    pltpu: Any


def pallas() -> Pallas:
    return Pallas(pkgutil.resolve_name("jax.experimental.pallas"), pkgutil.resolve_name(PALLAS_TPU))


@contextmanager
def interpreted(backend: Any) -> Iterator[None]:
    # True selects the interpreter that turns a kernel into ordinary operations for the device. The default
    # one simulates a TPU in host callbacks, which not every backend has and jitted `random.bits` cannot hold.
    with flags()(backend), pallas().pltpu.force_tpu_interpret_mode(True):
        yield


@contextmanager
def natively_or_interpreted(backend: Any) -> Iterator[None]:
    with flags()(backend) if "tpu" in backend.features else interpreted(backend):
        yield


def in_blocks(
    sampler: Callable[..., jax.Array],
    key: jax.Array,
    result: jax.ShapeDtypeStruct,
    tile: Pair,
    block: Pair,
    *,
    by_columns: bool,
) -> jax.Array:
    """Fills an array with `sample_block`, visiting its blocks row by row or column by column."""
    pl, pltpu = pallas()
    rows, columns = (size // side for size, side in zip(result.shape, block, strict=True))

    def block_index(outer: Any, inner: Any) -> tuple[Any, Any]:
        return (inner, outer) if by_columns else (outer, inner)

    def kernel(key_ref: Any, out_ref: Any) -> None:
        index = block_index(pl.program_id(0), pl.program_id(1))
        out_ref[...] = pltpu.sample_block(
            sampler, key_ref[...], block, tile, result.shape, index, dtype=result.dtype
        )

    return pl.pallas_call(
        kernel,
        out_shape=result,
        grid=(columns, rows) if by_columns else (rows, columns),
        in_specs=[pl.BlockSpec(memory_space=pltpu.SMEM)],
        out_specs=pl.BlockSpec(block, block_index),
    )(key)
