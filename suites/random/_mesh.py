"""Programs for the mesh of the `sharded` variant, whose axes are x and y."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.sharding import PartitionSpec

from jax_conformance import Harness, Measure, Spec
from jax_conformance.harness.semantics.rules import generators as host
from jax_conformance.suites.random._keys import BITS, flags, identical, key_inputs


def alone(fn: Callable[..., Any]) -> Callable[..., Any]:
    """What one device computes: each runs the whole of `fn`, out of the partitioner's reach."""
    return jax.shard_map(fn, in_specs=PartitionSpec(), out_specs=PartitionSpec(), check_vma=False)


def mesh_shape() -> tuple[int, int]:
    sizes = jax.sharding.get_abstract_mesh().shape
    return sizes["x"], sizes["y"]


def shard_of(impl: str, shape: tuple[int, int], data: jax.Array, x: Any, y: Any) -> jax.Array:
    """The shard at (x, y) of an array of `shape`, drawn from the key folded with those coordinates."""
    key = random.fold_in(random.fold_in(random.wrap_key_data(data, impl=impl), x), y)
    return random.bits(
        key, [size // parts for size, parts in zip(shape, mesh_shape(), strict=True)], "uint32"
    )


def shard_by_shard(
    impl: str, shape: tuple[int, int], data: jax.Array, *, check_vma: bool = True
) -> jax.Array:
    def own_shard(data: jax.Array) -> jax.Array:
        return shard_of(impl, shape, data, lax.axis_index("x"), lax.axis_index("y"))

    specs: dict[str, Any] = {"in_specs": PartitionSpec(), "out_specs": PartitionSpec("x", "y")}
    return jax.shard_map(own_shard, check_vma=check_vma, **specs)(data)


def folded_shards(
    impl: str, shape: tuple[int, int], draw: Callable[..., jax.Array], partitionable: bool = True
) -> Harness:
    """`draw(shape, key_data)` must give each shard the bits of `impl` for its own folded key."""

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        drawn, (rows, columns) = outputs
        local = shape[0] // rows, shape[1] // columns
        keys = host.fold_in(impl, host.fold_in(impl, args[0], np.arange(rows))[:, None], np.arange(columns))
        bits = partial(host.random_bits, impl, width=32, shape=local, partitionable=partitionable)
        yield identical(BITS, drawn, np.block([list(map(bits, row)) for row in keys]))

    return Harness(
        fn=lambda data: (draw(shape, data), jnp.array(mesh_shape(), "int32")),
        inputs=key_inputs(host.KEY_WORDS[impl]),
        check=check,
        returns=[Spec("uint32", shape), Spec("int32", (2,))],
        context=flags(partitionable),
    )
