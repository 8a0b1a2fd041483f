"""The `grad` variant: forward mode against the reference, reverse mode by the adjoint identity."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.device.survey import has_forward_mode
from jax_conformance.harness.judging.cases.pointwise import differentiated_pointwise, varying
from jax_conformance.harness.judging.cases.subject import Form, Member, NamedMeasures, Subject
from jax_conformance.harness.judging.oracle import signature_faults
from jax_conformance.harness.model import dtypes, formats, inputs
from jax_conformance.harness.model.comparators import Residual
from jax_conformance.harness.model.declarations import BUILT_IN_SUITES
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import Measure, at_most
from jax_conformance.harness.model.recordings import Arguments, Call
from jax_conformance.harness.model.records import Harness, Spec
from jax_conformance.harness.semantics.composites.pointwise import FORMULA_GAIN
from jax_conformance.harness.semantics.registry import excess_of_program

# One inner product can miss a wrong element by chance; the same gradient is held to several.
ADJOINT_DIRECTIONS = 3
# Of the differences, relative to each argument's largest element. The second is for an input near a kink.
STEPS = (2.0**-13, 2.0**-23)
# Differences that are less certain than this, relative to the derivative, are no oracle.
WORST_UNCERTAINTY = 1e-4


def inexact_leaves(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if dtypes.is_inexact(leaf.dtype)]


def _largest(values: Any) -> float:
    return float(np.abs(dtypes.widen(values)).max(initial=0.0))


def varied_positions(harness: Harness, args: Sequence[np.ndarray]) -> Sequence[int]:
    return harness.derivative.wrt or [i for i, arg in enumerate(args) if dtypes.is_inexact(arg.dtype)]


def differentiated(subject: Subject, inner: Form, sample: Arguments, batched: Harness | None = None) -> Form:
    """Takes the arguments, their tangents and the outputs' cotangents. `batched` judges `inner`, if given."""
    harness = batched or subject.harness
    if harness.pointwise:
        return differentiated_pointwise(subject, harness.fn, harness.pointwise, sample)
    if not harness.reference:
        raise HarnessError("`grad` needs a reference; declare a quantity that is unique, with its reference")
    count, wrt = len(sample), varied_positions(harness, sample)

    def parts(flat: Sequence[Any]) -> tuple[Any, Any, Any]:
        return flat[:count], flat[count : count + len(wrt)], flat[count + len(wrt) :]

    def with_inexact_leaves(*args: Any) -> Any:
        outputs = inner.fn(*args)
        return inexact_leaves(outputs), outputs

    def fn(*flat: Any) -> Any:
        args, tangents, cotangents = parts(flat)
        varied, chosen = varying(with_inexact_leaves, args, wrt), tuple(args[i] for i in wrt)
        push_forward = partial(jax.jvp, varied, has_aux=True)
        pushed = outputs = None
        # A `custom_vjp` has no forward mode, and the adjoint identity needs none.
        if not harness.derivative.is_reverse_only and (
            subject.case.suite in BUILT_IN_SUITES
            or has_forward_mode(jax.make_jaxpr(push_forward)(chosen, tangents))
        ):
            _, pushed, outputs = push_forward(chosen, tangents)
        primal, pull_back, own = jax.vjp(varied, *chosen, has_aux=True)
        # An output of the wrong shape is for the judge to report.
        fitting = [
            c.astype(p.dtype) if c.shape == p.shape else p for c, p in zip(cotangents, primal, strict=True)
        ]
        return own if pushed is None else outputs, pushed, pull_back(fitting)

    def extend(call: Call, member: Member) -> Call:
        rng, dtype = subject.rng(call.inputs[0], "directions", *member), subject.case.dtype
        tangents = _directions(rng, call.args, wrt)[0].values()
        cotangents = [
            inputs.normal(rng, x.shape, (dtypes.complex_of if x.dtype.kind == "c" else dtypes.real_of)(dtype))
            for x in _values(harness, tuple(map(dtypes.widen, call.args)))
        ]
        return replace(call, args=(*call.args, *tangents, *map(formats.held, cotangents)))

    def judge(call: Call, results: Any, member: Member) -> NamedMeasures:
        args, tangents, cotangents = parts(call.args)
        yield from inner.judge(replace(call, args=args), results[0], member)
        further = _directions(subject.rng(call.inputs[0], "directions", *member), args, wrt)[1:]
        directions = [dict(zip(wrt, tangents, strict=True)), *further]
        for measure in _judge_derivatives(batched or subject.judging, args, directions, cotangents, *results):
            yield call.inputs[0], measure

    return Form(fn, judge, extend)


def _directions(rng: np.random.Generator, args: Arguments, wrt: Sequence[int]) -> list[dict[int, np.ndarray]]:
    def direction(arg: np.ndarray) -> np.ndarray:
        noise = dtypes.widen(inputs.normal(rng, arg.shape, arg.dtype.name))
        size = _largest(arg[np.isfinite(arg)]) or 1.0
        return formats.held(dtypes.cast(noise * size / 4, arg.dtype))

    return [{i: direction(args[i]) for i in wrt} for _ in range(ADJOINT_DIRECTIONS)]


def _values(harness: Harness, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    assert harness.reference is not None
    return inexact_leaves(jax.tree.map(np.asarray, harness.reference(*args)))


def _true_derivative(
    harness: Harness, args: Arguments, direction: dict[int, np.ndarray]
) -> list[tuple[np.ndarray, float, float]]:
    """For each inexact output: its derivative, the size to judge that by, and the oracle's uncertainty."""
    wide = tuple(map(dtypes.widen, args))
    tangents = [
        dtypes.widen(direction[i]) if i in direction else np.zeros_like(a) for i, a in enumerate(wide)
    ]
    if harness.derivative.jvp:
        exact = inexact_leaves(jax.tree.map(np.asarray, harness.derivative.jvp(wide, tangents)))
        return [(slope, _largest(slope) or 1.0, 0.0) for slope in exact]

    def at(step: float) -> list[np.ndarray]:
        return _values(harness, [a + step * tangents[i] if i in direction else a for i, a in enumerate(wide)])

    def holds_on_one_side(found: Sequence[tuple[np.ndarray, float, float]]) -> bool:
        """As it does beside a kink. A reference that rounds is flat only very near."""
        step = STEPS[0] / 8
        return all(
            (
                np.fmin(abs((above - here) / step - slope), abs((here - below) / step - slope)) <= size / 100
            ).all()
            for (slope, size, _), here, above, below in zip(found, at(0), at(step), at(-step), strict=True)
        )

    for step in STEPS:
        samples = zip(*(at(sign * step / k) for k in (1, 2, 4) for sign in (1, -1)), strict=True)
        found = [_extrapolated(values, step) for values in samples]
        is_certain = all(doubt <= WORST_UNCERTAINTY * size for _, size, doubt in found)
        if is_certain and (step == STEPS[0] or holds_on_one_side(found)):
            return found
    raise HarnessError("the reference is not smooth at this input; give Derivative a `jvp`")


def _extrapolated(values: Sequence[np.ndarray], step: float) -> tuple[np.ndarray, float, float]:
    """Richardson's extrapolation of central differences at the step, its half and its quarter."""
    coarse, middle, fine = ((values[2 * k] - values[2 * k + 1]) / (2 * step / 2**k) for k in range(3))
    first, second = (4 * middle - coarse) / 3, (4 * fine - middle) / 3
    # Tangents are as large as the arguments, so cancellation in the derivative is relative to the value.
    size = max(_largest(second), _largest(values[0]))
    uncertainty = 4 * _largest(second - first) + 64 * dtypes.eps("float64") * _largest(values[0]) / step
    return second, size or 1.0, uncertainty


def _judge_derivatives(
    harness: Harness,
    args: Arguments,
    directions: Sequence[dict[int, np.ndarray]],
    cotangents: Sequence[np.ndarray],
    outputs: Any,
    pushed: Sequence[np.ndarray] | None,
    pulled: Sequence[np.ndarray],
) -> Iterator[Measure]:
    types = [leaf.dtype for leaf in inexact_leaves(outputs)]
    inherited = FORMULA_GAIN * excess_of_program() / max(map(dtypes.eps, types), default=1.0)
    tolerance = harness.derivative.tolerance + inherited
    specs = [Spec(dtype.name, c.shape) for dtype, c in zip(types, cotangents, strict=False)] * (
        pushed is not None
    )
    specs += [Spec(t.dtype.name, t.shape) for t in directions[0].values()]
    if mismatches := list(signature_faults([*(pushed or ()), *pulled], specs)):
        yield from mismatches
        return
    for attempt, direction in enumerate(directions):
        # Re Σ cotangent · (J tangent) = Re Σ gradient · tangent; JAX conjugates neither side.
        gap, spread = 0.0, []
        truths = _true_derivative(harness, args, direction)
        for i, (cotangent, dtype, (slope, size, doubt)) in enumerate(
            zip(cotangents, types, truths, strict=True)
        ):
            scale = size + doubt / (tolerance * dtypes.eps(dtype))
            if attempt == 0 and pushed:
                yield Residual(tolerance).measure("jvp", pushed[i], slope, dtype, scale=scale)
            gap += np.sum(dtypes.widen(cotangent) * slope).real
            length = float(np.linalg.norm(dtypes.widen(cotangent).ravel()))
            spread.append(dtypes.eps(dtype) * scale * max(1.0, length))
        for gradient, tangent in zip(pulled, direction.values(), strict=True):
            terms = dtypes.widen(gradient) * dtypes.widen(tangent)
            gap -= terms.sum().real
            spread.append(dtypes.eps(gradient.dtype) * np.hypot.reduce(np.abs(terms).ravel(), initial=0.0))
        # The directions are random, so the elements' errors add as a root sum of squares.
        yield at_most("vjp", abs(gap) / sum(spread), tolerance, lambda _: "the adjoint identity is off")
