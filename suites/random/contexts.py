"""Known answers for draws inside loops, branches, `vmap`, remat and gradients.

Each program is written once, over operations that are either JAX's or the host's.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from numpy.random import Generator

from jax_conformance import Exact, Harness, Measure, Spec, grid, harnesses, holds, inputs
from jax_conformance.harness.semantics.rules import generators as host
from jax_conformance.harness.semantics.rules.generators import BACKEND_DEFINED, KEY_WORDS
from jax_conformance.suites.random._keys import COUNTER_BASED, DEFAULT, flags, identical, key_inputs

SHAPE, STEPS = (3,), 5
Operations = SimpleNamespace


def on_device(impl: str) -> Operations:
    return Operations(
        wrap=partial(random.wrap_key_data, impl=impl),
        data=random.key_data,
        split=random.split,
        fold_in=random.fold_in,
        bits=lambda key, shape=SHAPE: random.bits(key, shape, "uint32"),
        scan=lambda step, carry, reverse=False: lax.scan(step, carry, jnp.arange(STEPS), reverse=reverse),
        while_loop=lax.while_loop,
        fori_loop=lax.fori_loop,
        switch=lax.switch,
        vmap=jax.vmap,
        remat=jax.checkpoint,
    )


def _stacked(results: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def _scan(step: Callable[..., Any], carry: Any, reverse: bool = False) -> Any:
    outputs = {}
    for i in reversed(range(STEPS)) if reverse else range(STEPS):
        carry, outputs[i] = step(carry, i)
    return carry, _stacked([outputs[i] for i in range(STEPS)])


def _while_loop(goes_on: Callable[..., Any], step: Callable[..., Any], state: Any) -> Any:
    while goes_on(state):
        state = step(state)
    return state


def _fori_loop(first: Any, end: Any, step: Callable[..., Any], state: Any) -> Any:
    for i in range(first, end):
        state = step(i, state)
    return state


def on_host(impl: str, partitionable: bool) -> Operations:
    return Operations(
        wrap=np.asarray,
        data=np.asarray,
        split=lambda key, count=2: host.split(impl, key, (count,), partitionable=partitionable),
        fold_in=partial(host.fold_in, impl),
        bits=lambda key, shape=SHAPE: host.random_bits(impl, key, 32, shape, partitionable=partitionable),
        scan=_scan,
        while_loop=_while_loop,
        fori_loop=_fori_loop,
        switch=lambda index, branches, *args: branches[index](*args),
        vmap=lambda fn: lambda members: _stacked(list(map(fn, members))),
        remat=lambda fn: fn,
    )


def _advance(ops: Operations, key: Any, _: Any) -> Any:
    key, spare = ops.split(key)
    return key, ops.bits(spare)


def _rejection(ops: Operations, key: Any, count: Any) -> Any:
    """The draws decide when the loop ends. The count ends it too, so that wrong bits cannot hang it."""

    def goes_on(state: Any) -> Any:
        trips, _, drawn = state
        return (drawn[0] % 4 > 0) & (trips < count + 20)

    def step(state: Any) -> Any:
        trips, key, _ = state
        return trips + 1, *_advance(ops, key, None)

    start = np.int32(0), key, np.ones(SHAPE, np.uint32)
    trips, key, drawn = ops.while_loop(goes_on, step, start)
    return trips, ops.data(key), drawn


def _counted(ops: Operations, key: Any, count: Any) -> Any:
    """The key is the same at each trip, and only the index keeps the draw inside the loop."""

    def step(i: Any, total: Any) -> Any:
        return 3 * total + ops.bits(ops.fold_in(key, i))

    return ops.fori_loop(np.int32(0), count, step, np.zeros(SHAPE, np.uint32))


def _branches(ops: Operations, key: Any, count: Any) -> Any:
    """One branch draws, and one passes the key through."""
    branches = [lambda key: _advance(ops, key, None), lambda key: (key, np.zeros(SHAPE, np.uint32))]
    key, drawn = ops.switch(count % 2, branches, key)
    return ops.data(key), drawn


def _branch_in_loop(ops: Operations, key: Any, count: Any) -> Any:
    def step(key: Any, i: Any) -> Any:
        data, drawn = _branches(ops, key, i + count)
        return ops.wrap(data), drawn

    return ops.scan(step, key)[1]


def _two_loops(ops: Operations, key: Any, count: Any) -> Any:
    """Alike but for their keys, so that a compiler may merge them or give them one buffer."""
    return [ops.scan(partial(_advance, ops), each)[1] for each in ops.split(key)]


def _loop_after_loop(ops: Operations, key: Any, count: Any) -> Any:
    key, drawn = ops.scan(partial(_advance, ops), key, reverse=True)
    return drawn, _counted(ops, key, count)


def _nested_loops(ops: Operations, key: Any, count: Any) -> Any:
    def step(key: Any, i: Any) -> Any:
        key, spare = ops.split(key)
        return key, _counted(ops, spare, count)

    return ops.scan(step, key)[1]


def _two_batches(ops: Operations, key: Any, count: Any) -> Any:
    """No loop of its own, but on a CPU the rounds of each draw are one."""
    keys = ops.split(key, 4)
    return ops.vmap(ops.bits)(keys), ops.vmap(lambda key: ops.bits(ops.fold_in(key, count)))(keys)


PROGRAMS = {
    "while": _rejection,
    "fori": _counted,
    "cond": _branches,
    "cond_in_scan": _branch_in_loop,
    "two_loops": _two_loops,
    "loop_after_loop": _loop_after_loop,
    "nested_loops": _nested_loops,
    "two_batches": _two_batches,
}
integers = partial(grid, dtype=["uint32"])


@harnesses(
    "bits",
    integers(impl=[DEFAULT], program=["while", "cond_in_scan", "loop_after_loop", "two_batches"]),
    integers(impl=COUNTER_BASED, program=["two_loops"]),
    integers(impl=["philox2x32"], program=["while", "cond"], variant=["vmap"]),
    integers(impl=COUNTER_BASED, program=list(PROGRAMS), variant=["jit", "vmap"], tier="full"),
    integers(impl=[DEFAULT], program=["while", "cond"], variant=["vmap"], vmap_only=[0, 1], tier="full"),
    integers(impl=[DEFAULT], program=list(PROGRAMS), partitionable=[False], tier="full"),
    aspect="control_flow",
)
def in_control_flow(impl: str, program: str, partitionable: bool = True) -> Harness:
    def run(ops: Operations, data: Any, count: Any) -> Any:
        return PROGRAMS[program](ops, ops.wrap(data), count)

    def counted(count: int, keys: Callable[[Generator], Any], rng: Generator) -> tuple[Any, ...]:
        return *keys(rng), np.int32(count)

    named = key_inputs(KEY_WORDS[impl]).items()
    return Harness(
        fn=partial(run, on_device(impl)),
        inputs={name: partial(counted, 5 - i, keys) for i, (name, keys) in enumerate(named)},
        reference=partial(run, on_host(impl, partitionable)),
        context=flags(partitionable),
    )


def _scaled(ops: Operations, key: Any, x: Any) -> Any:
    """By whole numbers, so that the values are exact. The gradient is the draw again."""
    return x * (ops.bits(key, x.shape) >> 29).astype(x.dtype)


def _layers(ops: Operations, key: Any, x: Any) -> Any:
    """Dropout in a scan over layers. The backward pass has the keys, and must make each mask anew."""

    def layer(carry: Any, _: Any) -> Any:
        key, x = carry
        key, spare = ops.split(key)
        return (key, x + _scaled(ops, spare, x[::-1])), None

    (_, output), _ = ops.scan(ops.remat(layer), (key, x))
    return output


DIFFERENTIATED = {
    "plain": _scaled,
    "remat": lambda ops, key, x: ops.remat(partial(_scaled, ops))(key, x),
    "remat_in_scan": _layers,
    "cond": lambda ops, key, x: ops.switch(
        ops.data(key)[0] % 2, [partial(_scaled, ops), lambda _, x: -x], key, x
    ),
}
floats = partial(grid, dtype=["float32"])
GRAD_WITH_VMAP = ["vmap_grad", "grad_vmap"]


@harnesses(
    "bits",
    floats(impl=COUNTER_BASED, program=["remat"], variant=["grad"]),
    floats(impl=["philox2x32"], program=["remat_in_scan"], variant=["grad"]),
    floats(impl=COUNTER_BASED, program=list(DIFFERENTIATED), variant=["grad"], tier="full"),
    floats(
        impl=[DEFAULT], program=list(DIFFERENTIATED), variant=[*GRAD_WITH_VMAP, "sharded_grad"], tier="full"
    ),
    floats(impl=[DEFAULT], program=["remat"], variant=GRAD_WITH_VMAP, vmap_only=[0, 1], tier="full"),
    floats(
        impl=[DEFAULT],
        program=["remat"],
        variant=["grad", "sharded_grad"],
        partitionable=[False],
        tier="full",
    ),
    aspect="differentiated",
)
def under_differentiation(dtype: str, impl: str, program: str, partitionable: bool = True) -> Harness:
    def run(ops: Operations, data: Any, x: Any) -> Any:
        return DIFFERENTIATED[program](ops, ops.wrap(data), x)

    return Harness(
        fn=partial(run, on_device(impl)),
        inputs=key_inputs(KEY_WORDS[impl], then=lambda rng: (inputs.with_ties(rng, (8, 12), dtype),)),
        reference=partial(run, on_host(impl, partitionable)),
        tolerance=Exact(signed_zero=False),
        context=flags(partitionable),
    )


@harnesses(
    "bits",
    floats(impl=["rbg"], variant=["own_grad"]),
    floats(impl=BACKEND_DEFINED, variant=["own_grad"], tier="full"),
    aspect="remat",
)
def recomputed(dtype: str, impl: str) -> Harness:
    """These bits have no known answer, but the backward pass must draw what the forward pass drew."""
    shape = (8, 132)

    def fn(data: Any, ones: Any) -> Any:
        key = random.wrap_key_data(data, impl=impl)
        scale = jax.checkpoint(lambda key, x: x * random.uniform(key, shape, dtype))
        drawn, pull_back = jax.vjp(partial(scale, key), ones)
        return drawn, *pull_back(ones)

    def check(args: Any, outputs: Any) -> Iterator[Measure]:
        yield identical("same-key", *outputs)
        yield holds("support", np.unique(outputs[0]).size > outputs[0].size / 2, "most draws repeat")

    return Harness(
        fn=fn,
        inputs=key_inputs(4, then=lambda rng: (np.ones(shape, dtype),), few=True),
        check=check,
        returns=[Spec(dtype, shape)] * 2,
    )
