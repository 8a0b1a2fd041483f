"""Variants: the ways to execute one harness, each judged against the same oracle."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_conformance.harness.backends.backend import Backend
from jax_conformance.harness.execution.derivatives import differentiated
from jax_conformance.harness.execution.program import Arguments, Findings, Program, Subject, Trial, redrawn
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import holds
from jax_conformance.harness.model.records import Placement, Requires

VMAP_MEMBERS = 3
EXPORT_BATCHES = (1, 2, 5)
MESH_AXES = ("x", "y")
DEFAULT_LAYOUT = "y"
# Out of order, so that a shard's place in the mesh is not its device's number.
_DEVICE_ORDER = (5, 2, 7, 1, 4, 0, 3, 6)

Member = tuple[str, Arguments]


def requirements(case: Case) -> Requires:
    if case.variant == "sharded":
        return Requires(devices=4 if "x" in case.params.get("layout", DEFAULT_LAYOUT) else 2)
    return Requires(feature="eager" if case.variant.startswith("eager") else None)


def build_program(subject: Subject, backend: Backend) -> Program:
    match subject.case.variant:
        case "jit" | "eager" as variant:
            return replace(_plain(subject), eager=variant == "eager")
        case "grad" | "eager_grad" as variant:
            return replace(differentiated(subject), eager=variant == "eager_grad")
        case "vmap":
            return _vmapped(subject)
        case "export":
            return _exported(subject, backend)
        case _ if subject.harness.placement:
            return _placed(subject, backend, subject.harness.placement)
        case _:
            return _sharded(subject, backend)


def _plain(subject: Subject) -> Program:
    def trial(name: str) -> Trial:
        args = subject.arguments(name)
        return Trial((name,), args, partial(subject.judge, name, args))

    return Program(subject.harness.fn, map(trial, subject.inputs), trial)


def _batches(subject: Subject, sizes: Sequence[int]) -> Iterator[list[Member]]:
    """Batches of unlike inputs, until each input and each size has been used."""
    # An argument is shared only among draws of one input, where it is sure to fit the others.
    shares_arguments = subject.case.params.get("vmap_only") is not None
    groups = [[name] for name in subject.inputs] if shares_arguments else [subject.inputs]
    for names in groups:
        endless = ((n, subject.arguments(redrawn(n, lap))) for lap in itertools.count() for n in names)
        used = 0
        for size in itertools.cycle(sizes):
            yield list(itertools.islice(endless, size))
            used += size
            if used >= max(len(names), sum(sizes)):
                break


def _batch_axes(subject: Subject, axis_of: Callable[[int, np.ndarray], int]) -> tuple[int | None, ...]:
    only = subject.case.params.get("vmap_only")
    args = subject.arguments(subject.inputs[0])
    return tuple(axis_of(i, arg) if only in (None, i) else None for i, arg in enumerate(args))


def _batch_trial(subject: Subject, members: Sequence[Member], axes: Sequence[int | None]) -> Trial:
    """Stacks members along `axes`. Where an axis is None, all share the first member's argument."""
    shared = members[0][1]
    rows = [
        tuple(shared[i] if axis is None else args[i] for i, axis in enumerate(axes)) for _, args in members
    ]
    names = tuple(name for name, _ in members)

    def judge(outputs: Any) -> Findings:
        if any(leaf.shape[:1] != (len(rows),) for leaf in jax.tree.leaves(outputs)):
            yield names[0], holds("shape", False, f"an output has no leading axis of {len(rows)} members")
            return
        for position, (name, args) in enumerate(zip(names, rows, strict=True)):
            yield from subject.judge(name, args, jax.tree.map(lambda leaf, i=position: leaf[i, ...], outputs))

    stacked = tuple(
        shared[i] if axis is None else np.stack([row[i] for row in rows], axis) for i, axis in enumerate(axes)
    )
    return Trial(names, stacked, judge)


def _vmapped(subject: Subject) -> Program:
    # The first argument is batched on its last axis and the next on its first, so that the two differ.
    axes = _batch_axes(subject, lambda position, arg: 0 if position % 2 else arg.ndim)
    trials = (_batch_trial(subject, members, axes) for members in _batches(subject, [VMAP_MEMBERS]))
    return Program(jax.vmap(subject.harness.fn, in_axes=axes), trials)


def _exported(subject: Subject, backend: Backend) -> Program:
    platforms = [backend.lowering] if backend.lowering else None
    axes = _batch_axes(subject, lambda position, arg: 0)
    batched = jax.vmap(lambda *member: _serialisable(subject.harness.fn(*member)), in_axes=axes)
    restored: list[Callable[..., Any]] = []

    def call_exported(*args: Any) -> Any:
        # Exported on first use, so that a failure is the backend's, at the trace stage.
        if not restored:
            (batch,) = jax.export.symbolic_shape("batch")
            specs = [
                jax.ShapeDtypeStruct(arg.shape if axis is None else (batch, *arg.shape[1:]), arg.dtype)
                for arg, axis in zip(args, axes, strict=True)
            ]
            exported = jax.export.export(jax.jit(batched), platforms=platforms)(*specs)
            restored.append(jax.export.deserialize(exported.serialize()).call)
        return restored[0](*args)

    trials = (_batch_trial(subject, members, axes) for members in _batches(subject, EXPORT_BATCHES))
    return Program(call_exported, trials, polymorphic=True, exported=batched)


def _serialisable(outputs: Any) -> Any:
    """`jax.export` cannot serialise a named tuple that was not registered with it."""
    return tuple(outputs) if isinstance(outputs, tuple) else outputs


def _mesh(backend: Backend) -> Mesh:
    devices, order = backend.devices, _DEVICE_ORDER if backend.shuffles_mesh else sorted(_DEVICE_ORDER)
    shape = (2, 4) if len(devices) >= 8 else (2, 2) if len(devices) >= 4 else (1, 2)
    chosen = [devices[i] for i in order if i < shape[0] * shape[1]]
    return mesh_of(chosen, shape)


def mesh_of(devices: Sequence[Any], shape: Sequence[int]) -> Mesh:
    """Of the first of the devices."""
    grid = np.reshape(devices[: math.prod(shape)], shape)
    return Mesh(grid, MESH_AXES[: grid.ndim], axis_types=(jax.sharding.AxisType.Auto,) * grid.ndim)


def _sharded(subject: Subject, backend: Backend) -> Program:
    layout = subject.case.params.get("layout", DEFAULT_LAYOUT)
    if not set(layout) <= set("xy_"):
        raise HarnessError(f"layout {layout!r} must have one of x, y and _ for each array axis")
    mesh = _mesh(backend)
    split_anything = replicated = set(layout) == {"_"}

    def sharding(shape: Sequence[int]) -> NamedSharding:
        """Arrays of lower rank than the layout, and axes that do not divide, are replicated."""
        nonlocal split_anything
        named = zip(layout, shape, strict=False) if len(shape) >= len(layout) else ()
        axes = [
            name if name != "_" and size and size % mesh.shape[name] == 0 else None for name, size in named
        ]
        split_anything |= any(axes)
        return NamedSharding(mesh, PartitionSpec(*axes))

    def constrain(output: Any) -> Any:
        wanted = sharding(output.shape)
        # Asked to replicate a result, the compiler gathers the operands first and partitions nothing.
        return jax.lax.with_sharding_constraint(output, wanted) if replicated or any(wanted.spec) else output

    def constrained(*args: Any) -> Any:
        outputs = jax.tree.map(constrain, subject.harness.fn(*args))
        if not split_anything:
            raise HarnessError(f"layout {layout!r} splits no argument and no output of this case")
        return outputs

    return replace(
        _plain(subject),
        fn=constrained,
        mesh=mesh,
        shardings=lambda args: [sharding(arg.shape) for arg in args],
    )


def _placed(subject: Subject, backend: Backend, placement: Placement) -> Program:
    mesh = mesh_of(backend.devices, placement.mesh)
    shardings = [NamedSharding(mesh, PartitionSpec(*spec)) for spec in placement.specs]
    return replace(_plain(subject), mesh=mesh, shardings=lambda args: shardings)
