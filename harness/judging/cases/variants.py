"""Variants: the ways to execute one harness, each judged against the same oracle."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.call import Job
from jax_conformance.harness.device.meshes import mesh_of, usual_mesh
from jax_conformance.harness.judging.cases.derivatives import differentiated
from jax_conformance.harness.judging.cases.pointwise import differentiated_pointwise
from jax_conformance.harness.judging.cases.subject import Form, Member, NamedMeasures, Subject, redrawn
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import ACCURACY, holds
from jax_conformance.harness.model.recordings import Arguments, Call
from jax_conformance.harness.model.records import Harness, Requires

VMAP_MEMBERS = 3
EXPORT_BATCHES = (1, 2, 5)
DEFAULT_LAYOUT = "y"
_BATCHED = ("vmap", "vmap_each", "vmap_grad", "grad_vmap", "export")

# The axis along which each argument is batched, or None where the members share it.
Axes = tuple[int | None, ...]


def requirements(case: Case) -> Requires:
    if case.variant.startswith("sharded"):
        return Requires(devices=4 if "x" in case.params.get("layout", DEFAULT_LAYOUT) else 2)
    return Requires(feature="eager" if case.variant.startswith("eager") else None)


@dataclass(frozen=True)
class Variant:
    """Needs no device, until it is asked for a job."""

    subject: Subject
    form: Form
    # None where a call has one input.
    axes: Axes | None

    @classmethod
    def of(cls, subject: Subject) -> "Variant":
        name, plain = subject.case.variant, subject.plain()
        if name not in (*_BATCHED, "grad", "eager_grad", "sharded_grad"):
            return cls(subject, plain, None)
        sample = subject.arguments(subject.inputs[0])
        if name not in _BATCHED:
            return cls(subject, differentiated(subject, plain, sample), None)
        if name == "vmap_each":
            return cls(subject, _each_alone(plain, sample), (0,) * len(sample))
        if name == "grad_vmap" and (pointwise := subject.harness.pointwise):
            first_order = replace(pointwise, twice=())
            return cls(
                subject,
                differentiated_pointwise(subject, partial(_by_element, plain.fn), first_order, sample),
                None,
            )
        only = subject.case.params.get("vmap_only")
        # The first argument is batched on its last axis and the next on its first, so that the two differ.
        unlike = [0 if position % 2 or name == "export" else arg.ndim for position, arg in enumerate(sample)]
        axes = tuple(axis if only in (None, position) else None for position, axis in enumerate(unlike))
        if name == "grad_vmap":
            # The gradient of an argument that the members share is the sum of theirs.
            batched = _batched_harness(subject.harness, axes)
            return cls(subject, differentiated(subject, _vmapped(plain, axes), sample, batched), axes)
        # Per-example gradients: even an argument that the members share has a gradient for each.
        inner = differentiated(subject, plain, sample) if name == "vmap_grad" else plain
        return cls(subject, _vmapped(inner, axes), axes)

    @property
    def is_plain(self) -> bool:
        """Whether the arguments of a call are just those of one input."""
        return self.axes is None and not self.form.extend

    def calls(self) -> Iterator[Call]:
        subject, extend = self.subject, self.form.extend
        singles = (Call(subject.arguments(name), (name,)) for name in subject.inputs)
        for call in singles if self.axes is None else _batches(subject, self.axes):
            yield extend(call, ()) if extend else call

    def own_arguments(self, call: Call, name: str) -> Arguments:
        """Those of one input of a call, as its harness takes them."""
        own = call.args[: len(self.subject.arguments(name))]
        return own if self.axes is None else _member(own, self.axes, call.inputs.index(name))

    def job(self, backend: Backend) -> Job:
        name, fn, placement = self.subject.case.variant, self.form.fn, self.subject.harness.placement
        if name == "export":
            return Job(_exported(fn, self.axes or (), backend.lowering))
        if name == "sharded" and placement:
            return Job(fn, mesh_of(backend.devices, placement.mesh), lambda args: placement.specs)
        if name.startswith("sharded"):
            return _sharded(fn, usual_mesh(backend), self.subject.case.params.get("layout", DEFAULT_LAYOUT))
        donated = self.subject.harness.donated if name == "jit" else ()
        return Job(fn, donated=donated, is_eager=name.startswith("eager"))


def _batches(subject: Subject, axes: Axes) -> Iterator[Call]:
    """Batches of unlike inputs, until each input and each size has been used."""
    sizes = EXPORT_BATCHES if subject.case.variant == "export" else (VMAP_MEMBERS,)
    # An argument is shared only among draws of one input, where it is sure to fit the others.
    is_each = subject.case.variant == "vmap_each"
    shares_arguments = is_each or subject.case.params.get("vmap_only") is not None
    for names in [[name] for name in subject.inputs] if shares_arguments else [subject.inputs]:
        endless = (Call(subject.arguments(redrawn(n, lap)), (n,)) for lap in itertools.count() for n in names)
        used = 0
        for size in itertools.cycle(sizes):
            members = list(itertools.islice(endless, size))
            yield _stacked(_nudged(members) if is_each and subject.harness.pointwise else members, axes)
            used += size
            if used >= max(len(names), sum(sizes)):
                break


def _nudged(members: Sequence[Call]) -> Sequence[Call]:
    """The draws of a sweep are all the same, and a rule that mixed members up would pass."""

    def moved(x: np.ndarray, place: int) -> np.ndarray:
        # A whole number may be a count.
        return np.where(x.real % 1 == 0, x, dtypes.cast(x * (1 + place / 1024), x.dtype))

    return [replace(each, args=tuple(moved(x, i) for x in each.args)) for i, each in enumerate(members)]


def _by_element(fn: Callable[..., Any], *args: Any) -> Any:
    return jax.vmap(fn)(*(x[:, None] for x in args))[:, 0]


def _padded(axes: Axes, args: Sequence[Any]) -> Axes:
    """Each member has its own tangents and cotangents."""
    return (*axes, *[0] * (len(args) - len(axes)))


def _stacked(members: Sequence[Call], axes: Axes) -> Call:
    """Where an axis is None, all take the first member's argument."""
    columns = zip(
        zip(*(each.args for each in members), strict=True), _padded(axes, members[0].args), strict=True
    )
    args = tuple(column[0] if axis is None else np.stack(column, axis) for column, axis in columns)
    return Call(args, tuple(each.inputs[0] for each in members))


def _member(args: Sequence[np.ndarray], axes: Axes, place: int) -> Arguments:
    pairs = zip(args, _padded(axes, args), strict=True)
    return tuple(arg if axis is None else np.asarray(np.take(arg, place, axis)) for arg, axis in pairs)


def _vmapped(inner: Form, axes: Axes) -> Form:
    def members(call: Call) -> list[Call]:
        return [Call(_member(call.args, axes, place), (name,)) for place, name in enumerate(call.inputs)]

    def judge(call: Call, outputs: Any, member: Member) -> NamedMeasures:
        count = len(call.inputs)
        if any(leaf.shape[:1] != (count,) for leaf in jax.tree.leaves(outputs)):
            yield call.inputs[0], holds("shape", False, f"an output has no leading axis of {count} members")
            return
        for place, each in enumerate(members(call)):
            yield from inner.judge(each, jax.tree.map(lambda leaf, i=place: leaf[i, ...], outputs), (place,))

    def extend(call: Call, member: Member) -> Call:
        assert inner.extend
        return _stacked([inner.extend(each, (place,)) for place, each in enumerate(members(call))], axes)

    return Form(lambda *args: jax.vmap(inner.fn, _padded(axes, args))(*args), judge, inner.extend and extend)


def _each_alone(inner: Form, sample: Arguments) -> Form:
    """One program, which batches each argument alone on a leading and on an inner axis, and then all."""
    ways: list[Axes] = [
        tuple(axis if other == position else None for other in range(len(sample)))
        for position, arg in enumerate(sample)
        for axis in range(min(arg.ndim, 1) + 1)
    ]
    forms = {axes: _vmapped(inner, axes) for axes in [*ways, (0,) * len(sample)]}

    def laid_out(args: Sequence[Any], axes: Axes) -> tuple[Any, ...]:
        pairs = zip(args, axes, strict=True)
        return tuple(x[0, ...] if axis is None else x.swapaxes(0, axis) for x, axis in pairs)

    def judge(call: Call, outputs: Any, member: Member) -> NamedMeasures:
        for (axes, form), own in zip(forms.items(), outputs, strict=True):
            measures = form.judge(replace(call, args=laid_out(call.args, axes)), own, member)
            # The last digits are the concern of the function's own cases, which know its regions.
            for name, measure in (each for each in measures if not each[1].check.startswith(ACCURACY)):
                yield (
                    name,
                    measure if measure.ok else replace(measure, detail=f"in_axes={axes}: {measure.detail}"),
                )

    return Form(lambda *args: [form.fn(*laid_out(args, axes)) for axes, form in forms.items()], judge)


def _batched_harness(harness: Harness, axes: Axes) -> Harness:
    """With its reference and its exact derivative in a loop."""

    def looped(fn: Callable[..., Any], *groups: Sequence[np.ndarray]) -> Any:
        results = [fn(*(_member(group, axes, i) for group in groups)) for i in range(VMAP_MEMBERS)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

    reference, jvp = harness.reference, harness.derivative.jvp
    if not reference:
        raise HarnessError("`grad_vmap` needs a reference")
    return replace(
        harness,
        reference=lambda *args: looped(lambda each: reference(*each), args),
        derivative=replace(harness.derivative, jvp=partial(looped, jvp) if jvp else None),
    )


def _exported(batched: Callable[..., Any], axes: Axes, platform: str | None) -> Callable[..., Any]:
    restored: list[Callable[..., Any]] = []

    def call_exported(*args: Any) -> Any:
        # Exported on first use, so that a failure is the backend's, at the trace stage.
        if not restored:
            (batch,) = jax.export.symbolic_shape("batch")
            specs = [
                jax.ShapeDtypeStruct(arg.shape if axis is None else (batch, *arg.shape[1:]), arg.dtype)
                for arg, axis in zip(args, axes, strict=True)
            ]
            jitted = jax.jit(lambda *args: _serialisable(batched(*args)))
            exported = jax.export.export(jitted, platforms=[platform] if platform else None)(*specs)
            restored.append(jax.export.deserialize(exported.serialize()).call)
        return restored[0](*args)

    return call_exported


def _serialisable(outputs: Any) -> Any:
    """`jax.export` cannot serialise a named tuple that was not registered with it."""
    return tuple(outputs) if isinstance(outputs, tuple) else outputs


def _sharded(fn: Callable[..., Any], mesh: Mesh, layout: str) -> Job:
    if not set(layout) <= set("xy_"):
        raise HarnessError(f"layout {layout!r} must have one of x, y and _ for each array axis")
    split_anything = replicated = set(layout) == {"_"}

    def spec_of(array: Any) -> list[str | None]:
        """Arrays of lower rank than the layout, and axes that do not divide, are replicated."""
        nonlocal split_anything
        named = zip(layout, array.shape, strict=False) if array.ndim >= len(layout) else ()
        spec = [
            name if name != "_" and size and size % mesh.shape[name] == 0 else None for name, size in named
        ]
        split_anything |= any(spec)
        return spec

    def constrain(output: Any) -> Any:
        # Asked to replicate a result, the compiler gathers the operands first and partitions nothing.
        if not any(spec := spec_of(output)) and not replicated:
            return output
        return jax.lax.with_sharding_constraint(output, NamedSharding(mesh, PartitionSpec(*spec)))

    def constrained(*args: Any) -> Any:
        outputs = jax.tree.map(constrain, fn(*args))
        if not split_anything:
            raise HarnessError(f"layout {layout!r} splits no argument and no output of this case")
        return outputs

    return Job(constrained, mesh, lambda args: list(map(spec_of, args)))
