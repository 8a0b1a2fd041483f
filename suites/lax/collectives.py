"""Collectives under `shard_map`. Each device holds a block of rows, and the results are stacked again."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from jax_conformance import Exact, Harness, Requires, dtypes, families, harnesses, inputs, oracle_for
from jax_conformance.suites.lax._families import moved
from jax_conformance.suites.lax._folds import fold_families
from jax_conformance.suites.lax._grids import Shape, full, smoke, standard

# Every block has at least as many rows as there are devices, and its width divides among them too.
ROWS, MOST_DEVICES = 64, 8
REDUCTIONS = {"psum": "sum", "psum_scatter": "sum", "pmax": "max", "pmin": "min"}
# The jaxpr's name, where it is not the function's.
JAXPR_NAMES = {"psum_scatter": "reduce_scatter"}
TAKE_GROUPS = ("all_gather", "all_to_all")
SEND_DATA = (*TAKE_GROUPS, "ppermute")

on_mesh_smoke, on_mesh = (partial(tier, variant=["sharded"]) for tier in (smoke, standard))


def _device_count(over: str) -> int:
    """The mesh depends on the backend. The engine keeps it current while it judges."""
    return math.prod(jax.sharding.get_abstract_mesh().shape[name] for name in over)


def _groups(over: str, grouped: bool) -> list[list[int]]:
    """All the devices, or the even ones and the odd ones."""
    devices = list(range(_device_count(over)))
    return [devices[0::2], devices[1::2]] if grouped else [devices]


def _on_each_device(fn: Callable[..., Any], over: str, grouped: bool) -> Callable[..., Any]:
    def mapped(x: Any) -> Any:
        names, spec = tuple(over), PartitionSpec(tuple(over))
        options = {"axis_index_groups": _groups(over, grouped)} if grouped else {}
        return jax.shard_map(
            lambda block: fn(block, names, **options), in_specs=spec, out_specs=spec, check_vma=False
        )(x)

    return mapped


def _rule(primitive: str, dtype: str, over: str, grouped: bool, **params: Any) -> Any:
    """Like `_device_count`, only while a case is judged."""
    name, groups = JAXPR_NAMES.get(primitive, primitive), _groups(over, grouped)
    return oracle_for(name, dtype, group_size=_device_count(over), axis_index_groups=groups, **params)


def _on_host(fn: Callable[[np.ndarray], np.ndarray], over: str, x: np.ndarray) -> np.ndarray:
    """`fn` takes and gives the blocks of all devices, along a leading axis."""
    return np.concatenate(fn(np.stack(np.split(x, _device_count(over)))))


def _requirements(over: str) -> Requires:
    return Requires(devices=4 if "x" in over else 2)


@harnesses(
    list(REDUCTIONS),
    on_mesh_smoke(),
    on_mesh(dtype=["int8", "uint32", "int64", "bfloat16", "float64"]),
    on_mesh(primitive=["psum", "psum_scatter"], dtype=["complex64"]),
    on_mesh(over=["x", "xy", "yx"]),
    on_mesh(grouped=[True]),
    on_mesh(width=[1032]),
    full(primitive=["psum", "psum_scatter"], over=["y", "yx"], variant=["sharded_grad"]),
)
def reduction(
    primitive: str, dtype: str, variant: str, over: str = "y", grouped: bool = False, width: int = 8
) -> Harness:
    op, scatters = REDUCTIONS[primitive], primitive == "psum_scatter"
    options = {"scatter_dimension": 1, "tiled": True} if scatters else {}
    rule = partial(_rule, primitive, dtype, over, grouped, **options)
    bound: Any = oracle_for(JAXPR_NAMES.get(primitive, primitive), dtype).tolerance
    if getattr(bound, "scale", None):
        bound = replace(bound, scale=lambda x: _on_host(rule().tolerance.scale, over, x))
    return Harness(
        fn=_on_each_device(partial(getattr(lax, primitive), **options), over, grouped),
        inputs=families((ROWS, width), dtype, fold_families(op, dtype, MOST_DEVICES, variant)),
        reference=lambda x: _on_host(rule().reference, over, x),
        tolerance=bound,
        requires=_requirements(over),
    )


def _to_the_next(count: int) -> list[tuple[int, int]]:
    """And not around: the first gets nothing, which is zeros."""
    return [(i, i + 1) for i in range(count - 1)]


def _ragged_exchange(block: Any, names: Any) -> Any:
    """Device i sends its row j to row i of device j if i + j is even, and otherwise nothing."""
    here, peers = lax.axis_index(names), jnp.arange(lax.axis_size(names), dtype=np.int32)
    sizes = (here + peers + 1) % 2
    return lax.ragged_all_to_all(
        block, block, peers, sizes, jnp.full_like(peers, here), sizes, axis_name=names
    )


def _ragged_result(rule: Callable[..., Any], blocks: np.ndarray) -> Any:
    here, peers = np.indices((len(blocks), len(blocks)))
    sizes = (here + peers + 1) % 2
    return rule().reference(blocks, blocks, peers, sizes, here, sizes)


# Each on a device, and on the host, where `rule(**params)` is the primitive's.
MOVES: dict[str, tuple[Callable[..., Any], Callable[[Callable[..., Any], np.ndarray], Any]]] = {
    "all_gather": (
        partial(lax.all_gather, axis=1),
        lambda rule, blocks: rule(all_gather_dimension=1, tiled=False).reference(blocks),
    ),
    "all_to_all": (
        partial(lax.all_to_all, split_axis=1, concat_axis=0, tiled=True),
        lambda rule, blocks: rule(split_axis=1, concat_axis=0).reference(blocks),
    ),
    "ppermute": (
        lambda block, names: lax.ppermute(block, names, _to_the_next(lax.axis_size(names))),
        lambda rule, blocks: rule(perm=_to_the_next(len(blocks))).reference(blocks),
    ),
    "axis_index": (
        lambda block, names: block[lax.axis_index(names)],
        lambda rule, blocks: blocks[np.arange(len(blocks)), rule().reference()],
    ),
    "ragged_all_to_all": (_ragged_exchange, _ragged_result),
}


@harnesses(
    list(MOVES),
    on_mesh_smoke(),
    on_mesh(primitive=SEND_DATA, dtype=[*dtypes.BOOL, "int8", "bfloat16", "int64", "complex64"]),
    on_mesh(primitive=[*SEND_DATA, "axis_index"], over=["x", "xy"]),
    on_mesh(primitive=["all_gather", "all_to_all", "axis_index"], over=["yx"]),
    on_mesh(primitive=["ppermute"], over=["yx"], tier="full"),
    full(primitive=SEND_DATA, over=["y", "xy"], variant=["sharded_grad"]),
    full(primitive=TAKE_GROUPS, over=["yx"], variant=["sharded_grad"]),
    on_mesh(primitive=TAKE_GROUPS, grouped=[True]),
    on_mesh(primitive=SEND_DATA, width=[1032]),
)
def exchange(
    primitive: str, dtype: str, variant: str, over: str = "y", grouped: bool = False, width: int = 8
) -> Harness:
    on_device, result = MOVES[primitive]
    rule = partial(_rule, primitive, dtype, over, grouped)
    return Harness(
        fn=_on_each_device(on_device, over, grouped),
        inputs=families((ROWS, width), dtype, moved(variant)),
        reference=partial(_on_host, partial(result, rule), over),
        requires=_requirements(over),
    )


def _rearranging(
    primitive: str, split: int | None, join: int | None, tiled: bool
) -> tuple[Callable[..., Any], Callable[[np.ndarray], Any]]:
    """On a device, and on a group's blocks. Each is dealt out along `split`, and shares meet along `join`."""
    axes = {
        "all_gather": {"axis": join},
        "psum_scatter": {"scatter_dimension": split},
        "all_to_all": {"split_axis": split, "concat_axis": join},
    }[primitive]

    def on_device(block: Any, names: Any, **options: Any) -> Any:
        if split is not None and not tiled:
            # Without tiles, that axis must be as long as the group.
            count = lax.axis_size(names) // len(options.get("axis_index_groups", [None]))
            block = lax.slice_in_dim(block, 0, count, axis=split)
        return getattr(lax, primitive)(block, names, tiled=tiled, **axes, **options)

    def share(block: np.ndarray, receiver: int, count: int) -> np.ndarray:
        if split is None:
            return block
        return np.split(block, count, split)[receiver] if tiled else block.take(receiver, split)

    def on_blocks(blocks: np.ndarray) -> np.ndarray:
        received = ([share(block, i, len(blocks)) for block in blocks] for i in range(len(blocks)))
        meet = np.concatenate if tiled else np.stack
        return np.stack([np.sum(shares, 0) if join is None else meet(shares, join) for shares in received])

    return on_device, on_blocks


def _every_arrangement(**axes: Any) -> list[Any]:
    each = partial(full, tiled=[False, True], **axes)
    return [
        each(primitive=["all_gather"], join=[0, 1, -1]),
        each(primitive=["psum_scatter"], split=[0, 1]),
        each(primitive=["all_to_all"], split=[0, 1], join=[0, 1]),
    ]


def _whole_numbers(shape: Shape, dtype: str) -> dict[str, Any]:
    return {"whole_numbers": lambda rng: (inputs.normal(rng, shape, "int8").astype(dtype),)}


@harnesses(
    ["all_gather", "psum_scatter", "all_to_all"],
    *_every_arrangement(over=["y", "yx"], variant=["sharded"]),
    *_every_arrangement(over=["xy"], grouped=[True], variant=["sharded"]),
    *_every_arrangement(over=["xy"], variant=["sharded_grad"]),
    aspect="arranged",
)
def arranged(
    primitive: str,
    dtype: str,
    over: str,
    tiled: bool,
    split: int | None = None,
    join: int | None = None,
    grouped: bool = False,
) -> Harness:
    on_device, on_blocks = _rearranging(primitive, split, join, tiled)

    def in_groups(blocks: np.ndarray) -> np.ndarray:
        # The groups take turns, device by device.
        return np.concatenate(np.stack([on_blocks(blocks[group]) for group in _groups(over, grouped)], 1))

    return Harness(
        fn=_on_each_device(on_device, over, grouped),
        inputs=_whole_numbers((ROWS, MOST_DEVICES), dtype),
        reference=partial(_on_host, in_groups, over),
        tolerance=Exact(signed_zero=False),
        requires=_requirements(over),
    )


# Over named axes of `vmap`: on the device, and on the blocks of all members in the order of the names.
BATCHED: dict[str, tuple[Callable[..., Any], Callable[[np.ndarray], Any]]] = {
    **{
        name: (getattr(lax, name), lambda blocks, op=op: getattr(np, op)(blocks, 0) + 0 * blocks)  # type: ignore[misc]
        for name, op in REDUCTIONS.items()
    },
    "pmean": (
        lambda x, names: lax.pmean(x, names) * lax.axis_size(names),
        lambda blocks: blocks.sum(0) + 0 * blocks,
    ),
    "psum_scatter": _rearranging("psum_scatter", split=1, join=None, tiled=True),
    "all_gather": _rearranging("all_gather", split=None, join=1, tiled=False),
    "all_to_all": _rearranging("all_to_all", split=1, join=0, tiled=True),
    "axis_index": (
        lambda block, names: block * lax.axis_index(names),
        lambda blocks: blocks * np.arange(len(blocks))[:, None, None],
    ),
    "ppermute": (
        lambda block, names: lax.ppermute(
            block, names, [(i, (i + 1) % lax.axis_size(names)) for i in range(lax.axis_size(names))]
        ),
        lambda blocks: np.roll(blocks, 1, 0),
    ),
}


@harnesses(
    list(BATCHED),
    smoke(primitive=["pmean"], over=["y"]),
    full(over=["x", "y", "xy", "yx"]),
    full(primitive=["psum", "pmean", "psum_scatter", *SEND_DATA], over=["y", "yx"], variant=["grad"]),
    *_every_arrangement(over=["x", "y"], variant=["grad"]),
    aspect="named_axes",
)
def over_named_axes(
    primitive: str,
    dtype: str,
    over: str,
    tiled: bool | None = None,
    split: int | None = None,
    join: int | None = None,
) -> Harness:
    on_device, on_blocks = (
        BATCHED[primitive] if tiled is None else _rearranging(primitive, split, join, tiled)
    )
    inner = jax.vmap(lambda block: on_device(block, tuple(over) if len(over) > 1 else over), 1, axis_name="y")

    def reference(x: np.ndarray) -> np.ndarray:
        # The members that work together come second.
        order = (1, 0) if over in ("x", "yx") else (0, 1)
        members = np.moveaxis(x, 2, 1).transpose(*order, 2, 3)
        groups = members.reshape(1, -1, *members.shape[2:]) if len(over) > 1 else members
        results = np.stack(list(map(on_blocks, groups)))
        return results.reshape(*members.shape[:2], *results.shape[2:]).swapaxes(0, order[0])

    # Rows that are dealt out must divide among the members.
    whole_numbers = _whole_numbers((2, 12 if split == 0 else 3, 4, 8), dtype)
    return Harness(jax.vmap(inner, axis_name="x"), whole_numbers, reference, Exact(signed_zero=False))
