"""Variants: the ways to execute one harness, each judged against the same oracle."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.meshes import mesh_of, usual_mesh
from jax_conformance.harness.judging.cases.derivatives import differentiated
from jax_conformance.harness.judging.cases.subject import (
    Arguments,
    NamedMeasures,
    Program,
    Subject,
    Trial,
    redrawn,
)
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import holds
from jax_conformance.harness.model.records import Harness, Placement, Requires

VMAP_MEMBERS = 3
EXPORT_BATCHES = (1, 2, 5)
DEFAULT_LAYOUT = "y"

Member = tuple[str, Arguments]
# The axis along which each argument is batched, or None where the members share it.
Axes = tuple[int | None, ...]


def requirements(case: Case) -> Requires:
    if case.variant.startswith("sharded"):
        return Requires(devices=4 if "x" in case.params.get("layout", DEFAULT_LAYOUT) else 2)
    return Requires(feature="eager" if case.variant.startswith("eager") else None)


def build_program(subject: Subject, backend: Backend) -> Program:
    match subject.case.variant:
        case "jit" | "eager" | "own_grad" as variant:
            return replace(_plain(subject), eager=variant == "eager")
        case "grad" | "eager_grad" as variant:
            return replace(differentiated(subject), eager=variant == "eager_grad")
        case "vmap":
            return _vmapped(subject)
        case "vmap_grad":
            return _vmap_of_gradient(subject)
        case "grad_vmap":
            return _gradient_of_vmap(subject)
        case "export":
            return _exported(subject, backend)
        case "sharded_grad":
            return _sharded(subject, backend, differentiated(subject))
        case _ if subject.harness.placement:
            return _placed(subject, backend, subject.harness.placement)
        case _:
            return _sharded(subject, backend, _plain(subject))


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


def _batch_axes(subject: Subject, axis_of: Callable[[int, np.ndarray], int]) -> Axes:
    only = subject.case.params.get("vmap_only")
    args = subject.arguments(subject.inputs[0])
    return tuple(axis_of(i, arg) if only in (None, i) else None for i, arg in enumerate(args))


def _unlike_axes(subject: Subject) -> Axes:
    """The first argument is batched on its last axis and the next on its first, so that the two differ."""
    return _batch_axes(subject, lambda position, arg: 0 if position % 2 else arg.ndim)


def _sharing(members: Sequence[Member], axes: Axes) -> list[Member]:
    """Where an axis is None, all take the first member's argument."""
    shared = members[0][1]
    return [
        (name, tuple(shared[i] if axis is None else args[i] for i, axis in enumerate(axes)))
        for name, args in members
    ]


def _stacked(trials: Sequence[Trial], axes: Axes) -> Trial:
    """One call for them all. Each judges its own row of the outputs."""
    names = tuple(trial.inputs[0] for trial in trials)

    def judge(outputs: Any) -> NamedMeasures:
        if any(leaf.shape[:1] != (len(trials),) for leaf in jax.tree.leaves(outputs)):
            yield names[0], holds("shape", False, f"an output has no leading axis of {len(trials)} members")
            return
        for position, trial in enumerate(trials):
            yield from trial.judge(jax.tree.map(lambda leaf, i=position: leaf[i, ...], outputs))

    columns = zip(zip(*(trial.args for trial in trials), strict=True), axes, strict=True)
    return Trial(names, tuple(c[0] if axis is None else np.stack(c, axis) for c, axis in columns), judge)


def _batch_trial(subject: Subject, members: Sequence[Member], axes: Axes) -> Trial:
    rows = _sharing(members, axes)
    return _stacked([Trial((name,), args, partial(subject.judge, name, args)) for name, args in rows], axes)


def _vmapped(subject: Subject) -> Program:
    axes = _unlike_axes(subject)
    trials = (_batch_trial(subject, members, axes) for members in _batches(subject, [VMAP_MEMBERS]))
    return Program(jax.vmap(subject.harness.fn, in_axes=axes), trials)


@dataclass(frozen=True)
class _OneMember(Subject):
    """A member of a batch. Its tangents and cotangents are unlike those of the others."""

    args: Arguments
    position: int

    def arguments(self, name: str) -> Arguments:
        return self.args

    def rng(self, *purpose: object) -> np.random.Generator:
        return super().rng(*purpose, self.position)


def _vmap_of_gradient(subject: Subject) -> Program:
    """Per-example gradients: even an argument that the members share has a gradient for each."""
    axes, single = _unlike_axes(subject), differentiated(subject)
    all_axes = (*axes, *[0] * (len(next(single.trials).args) - len(axes)))
    member = partial(_OneMember, subject.case, subject.harness, accuracy=subject.accuracy)

    def trial(members: Sequence[Member]) -> Trial:
        rows = enumerate(_sharing(members, axes))
        programs = [differentiated(member([name], subject.seed, args, i)) for i, (name, args) in rows]
        return _stacked([next(program.trials) for program in programs], all_axes)

    return Program(jax.vmap(single.fn, in_axes=all_axes), map(trial, _batches(subject, [VMAP_MEMBERS])))


def _batched_harness(harness: Harness, axes: Axes) -> Harness:
    """The function under `vmap`, and its reference and exact derivative in a loop."""

    def member(arrays: Sequence[np.ndarray], i: int) -> list[np.ndarray]:
        return [a if axis is None else np.take(a, i, axis) for a, axis in zip(arrays, axes, strict=True)]

    def looped(fn: Callable[..., Any], *groups: Sequence[np.ndarray]) -> Any:
        results = [fn(*(member(group, i) for group in groups)) for i in range(VMAP_MEMBERS)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

    reference, jvp = harness.reference, harness.derivative.jvp
    if not reference or harness.pointwise:
        raise HarnessError("`grad_vmap` needs a reference, and a function that is not judged pointwise")
    return replace(
        harness,
        fn=jax.vmap(harness.fn, in_axes=axes),
        reference=lambda *args: looped(lambda each: reference(*each), args),
        derivative=replace(harness.derivative, jvp=partial(looped, jvp) if jvp else None),
    )


@dataclass(frozen=True)
class _WholeBatch(Subject):
    """A batch as the one input of a batched harness. Its values are judged member by member."""

    batch: Trial

    @property
    def judging(self) -> Harness:
        return self.harness

    def arguments(self, name: str) -> Arguments:
        return self.batch.args

    def judge(self, name: str, args: Arguments, outputs: Any) -> NamedMeasures:
        return self.batch.judge(outputs)


def _gradient_of_vmap(subject: Subject) -> Program:
    """The gradient of an argument that the members share is the sum of theirs."""
    axes = _unlike_axes(subject)
    whole = partial(_WholeBatch, subject.case, _batched_harness(subject.harness, axes), seed=subject.seed)
    batches = [_batch_trial(subject, members, axes) for members in _batches(subject, [VMAP_MEMBERS])]
    programs = [differentiated(whole(batch.inputs[:1], batch=batch)) for batch in batches]
    trials = (replace(next(p.trials), inputs=b.inputs) for p, b in zip(programs, batches, strict=True))
    return Program(programs[0].fn, trials)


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


def _sharded(subject: Subject, backend: Backend, program: Program) -> Program:
    layout = subject.case.params.get("layout", DEFAULT_LAYOUT)
    if not set(layout) <= set("xy_"):
        raise HarnessError(f"layout {layout!r} must have one of x, y and _ for each array axis")
    mesh = usual_mesh(backend)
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
        outputs = jax.tree.map(constrain, program.fn(*args))
        if not split_anything:
            raise HarnessError(f"layout {layout!r} splits no argument and no output of this case")
        return outputs

    return replace(
        program,
        fn=constrained,
        mesh=mesh,
        shardings=lambda args: [sharding(arg.shape) for arg in args],
    )


def _placed(subject: Subject, backend: Backend, placement: Placement) -> Program:
    mesh = mesh_of(backend.devices, placement.mesh)
    shardings = [NamedSharding(mesh, PartitionSpec(*spec)) for spec in placement.specs]
    return replace(_plain(subject), mesh=mesh, shardings=lambda args: shardings)
