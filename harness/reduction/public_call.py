"""Drafts scripts that make a failing case's own call, on literal values. This runs in a fresh worker."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.call import Caller
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.derivatives import inexact_leaves, varied_positions
from jax_conformance.harness.judging.cases.pointwise import varying
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.catalogue import cases_by_id
from jax_conformance.harness.model.measures import DERIVATIVE_CHECK, Compared, Measure, derivative_positions
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.quiet import quietly
from jax_conformance.harness.model.recordings import Call
from jax_conformance.harness.model.records import Harness
from jax_conformance.harness.reduction.expressions import expressions, watch_public_functions
from jax_conformance.harness.reduction.fidelity import Fidelity
from jax_conformance.harness.reduction.literals import Unprintable, array_source
from jax_conformance.harness.reduction.printing import value_names
from jax_conformance.harness.reduction.script import assertion, error_between, script_of
from jax_conformance.harness.semantics.composites.pointwise import PointwiseJudge
from jax_conformance.harness.semantics.rule import Arrays

# A script allows half of so many times a check's tolerance, since its right value is rounded too.
TOLERANCES = 4
# The most elements of an output that is judged whole.
MOST_SHOWN = 16
# An error mostly recurs with no more than this many elements along each axis.
CORNER = 3
FINITE = "finite"
_WAIT = "jax.block_until_ready(got)"

# A function `f` with its arguments, and the lines that judge its result, which is `got`.
Sketch = tuple[Program, list[str]]


@dataclass(frozen=True)
class Shown:
    """A failure of a case, and the call that had it."""

    failure: Failure
    call: Call
    # The leaves of the outputs. Those of a tuple are in one list for each of its items.
    outputs: Sequence[Any] = ()
    # The entries that excuse it.
    excuses: Sequence[str] = ()

    @property
    def input(self) -> str:
        return (self.failure.inputs or self.call.inputs)[0]


def has_right_answer(failure: Failure) -> bool:
    """Whether a line can say what is right. For a residual or a statistic, that takes the suite's code."""
    return not failure.measure or failure.check == FINITE or failure.measure.compared is not None


def draft_scripts(worker: Worker, case_id: str, shown: Shown, is_platform: bool) -> list[str]:
    """Shortest first. Each computes what the case does, but none has been run as a script."""
    watch_public_functions()
    settings, scripts = worker.settings, []
    (case,) = cases_by_id(settings.suite, [case_id])
    # Any step may refuse a function that does more than call JAX.
    with worker.crash_log.watching(settings.timeout), suppress(Exception), worker.accuracy.formats(case.x64):
        subject = Subject(case, case.harness(), shown.call.inputs, settings.seed)
        for program, ending in drafts(subject, worker.backend, shown):
            scripts.append(script_of(program, shown.failure, ending, settings, is_platform=is_platform))
    return scripts


def drafts(subject: Subject, backend: Backend, shown: Shown) -> Iterator[Sketch]:
    """Shortest first. JAX's public functions must be watched."""
    # A script says that its program is valid.
    if subject.harness.raises:
        return
    with quietly():
        job, args = Variant.of(subject).job(backend), shown.call.args
    with quietly(), Caller(backend, job).scope(subject.case.x64):
        mesh, specs = (job.mesh.devices.shape, list(map(tuple, job.specs(args)))) if job.mesh else ((), [])
        whole = Program("", [args], subject.case.x64, mesh, specs, job.donated)
        fidelity = Fidelity(subject.harness, backend, job.mesh)
        config = [f"{line}\n" for line in fidelity.config_lines()]
        for draft in _ways_to_draft(subject, job.fn, whole, shown, fidelity):
            try:
                program, ending = draft()
            except Exception:
                continue
            yield replace(program, source="\n".join([*config, program.source])), ending


def _ways_to_draft(
    subject: Subject, fn: Callable[..., Any], whole: Program, shown: Shown, fidelity: Fidelity
) -> Iterator[Callable[[], Sketch]]:
    """Any of them may raise."""
    failure, measure, outputs = shown.failure, shown.failure.measure, shown.outputs
    if not measure:
        if failure.kind == "error" and not whole.mesh:
            yield partial(_cropped, subject, fn, whole, failure, fidelity)
        yield partial(_returning, fn, whole, fidelity)
    elif not measure.compared:
        yield partial(_all_finite, fn, whole, fidelity)
    else:
        if not whole.mesh:
            yield partial(_one_element, subject, measure, measure.compared, whole, fidelity)
        if measure.check == "jvp" and subject.case.variant == "grad":
            fn, outputs = _pushing(subject.harness, subject.arguments(subject.inputs[0])), outputs[1]
        yield partial(_one_output, fn, whole, jax.tree.leaves(outputs), measure, measure.compared, fidelity)


def _returning(fn: Callable[..., Any], call: Program, fidelity: Fidelity) -> Sketch:
    draft = _calling(fn, call, fidelity)
    fidelity.require_trace(draft, fn, call.args)
    return draft, [_WAIT]


def _cropped(
    subject: Subject, fn: Callable[..., Any], whole: Program, failure: Failure, fidelity: Fidelity
) -> Sketch:
    corners = [np.asarray(x[(slice(CORNER),) * x.ndim]) for x in whole.args]
    if failure.stage == "run" and not all(dtypes.is_inexact(x.dtype) for x in corners):
        raise Unprintable("corners with indices that may be out of bounds")
    if failure.stage == "trace" and subject.case.variant == "grad":
        # The derivative cannot be traced at any size, so the function itself says what is valid.
        count = len(subject.arguments(subject.inputs[0]))
        is_valid = fidelity.can_trace(subject.harness.fn, corners[:count])
    else:
        is_valid = fidelity.can_trace(fn, corners)
    if not is_valid:
        raise Unprintable("corners that the function may rightly refuse")
    return _returning(fn, replace(whole, calls=[corners]), fidelity)


def _all_finite(fn: Callable[..., Any], whole: Program, fidelity: Fidelity) -> Sketch:
    if not all(x.ndim <= 2 and np.isfinite(x).all() for x in whole.args):
        raise Unprintable("a batch, which may have a member that is rightly NaN")
    draft = _calling(fn, whole, fidelity)
    fidelity.require_values(draft, fidelity.outputs_of_case(fn, whole))
    finite = "assert all(np.isfinite(x).all() for x in jax.tree.leaves(got))"
    return draft, ['print("got", got, "but all should be finite")', finite]


def _pushing(harness: Harness, sample: Sequence[np.ndarray]) -> Callable[..., Any]:
    """The JVP alone, of the arguments of a `grad` case: the primals, the tangents and the cotangents."""
    wrt = varied_positions(harness, sample)

    def pushed(*flat: Any) -> Any:
        args, tangents = flat[: len(sample)], flat[len(sample) :][: len(wrt)]
        return inexact_leaves(
            jax.jvp(varying(harness.fn, args, wrt), tuple(args[i] for i in wrt), tangents)[1]
        )

    return pushed


def _calling(
    fn: Callable[..., Any], program: Program, fidelity: Fidelity, output: int | None = None
) -> Program:
    """With the source of `fn`, or of one of its outputs, and only the arguments which that uses."""
    names = dict(zip(value_names(), program.args, strict=False))
    # A stored program has its own text, whose shared values an expression would repeat.
    if source := getattr(fn, "source", ""):
        return replace(program, source=source.rstrip())
    with fidelity.as_in_case():
        found = expressions(fn, names)
    found = found if output is None else [found[output]]
    if not all(found):
        raise Unprintable("an output")
    # A call with several results is made once.
    calls = {re.sub(r"(\[\d+\]|\.\w+)$", "", each) for each in found}
    result = calls.pop() if len(found) > 1 and len(calls) == 1 else ", ".join(found)
    used = {i: name for i, name in enumerate(names) if re.search(rf"(?<![\w.\"]){name}\b(?!=)", result)}
    return replace(
        program,
        source=f"def f({', '.join(used.values())}):\n    return {result}",
        calls=[[program.args[i] for i in used]],
        specs=[program.specs[i] for i in used] if program.mesh else (),
        donated=tuple(place for place, i in enumerate(used) if i in program.donated),
    )


def _worst_place(measure: Measure) -> tuple[int, ...]:
    assert measure.errors is not None
    return tuple(map(int, np.unravel_index(measure.errors.argmax(), measure.errors.shape)))


def _one_element(
    subject: Subject, measure: Measure, compared: Compared, whole: Program, fidelity: Fidelity
) -> Sketch:
    """Raises Unprintable unless the oracle confirms that the function is elementwise."""
    harness, place, shape = subject.harness, _worst_place(measure), compared.observed.shape
    if not measure.args or any(arg.shape not in (shape, ()) for arg in measure.args):
        raise Unprintable("one element of arguments with unlike shapes")
    point = [np.asarray(arg[place]) if arg.shape else arg for arg in measure.args]
    fn, observed, expected = harness.fn, compared.observed[place], compared.expected[place]
    right = expected
    if harness.pointwise and DERIVATIVE_CHECK.fullmatch(measure.check):
        positions = derivative_positions(measure.check)
        is_complex = point[positions[0]].dtype.kind == "c"
        outer = jax.jacfwd if measure.check.endswith("forward") else jax.grad
        fn = jax.grad(fn, argnums=positions[0], holomorphic=is_complex) if len(positions) == 2 else fn
        fn = outer(fn, argnums=positions[-1], holomorphic=is_complex)
        args = [x.reshape(1) for x in point]
        exact = PointwiseJudge(harness.pointwise, args, subject.case.dtype, len(positions)).exact
        right = np.ravel(np.ma.filled(exact.get(tuple(sorted(positions)), 0.0), np.nan))[0]
    elif not harness.pointwise and not _gives(harness, point, expected):
        raise Unprintable("one element of a function that is not elementwise")
    call = replace(whole, calls=[point])
    draft = _calling(fn, call, fidelity)
    fidelity.require_values(draft, fidelity.outputs_of_case(fn, call))
    return draft, _judging(observed, expected, dtypes.cast(right, compared.dtype), measure)


def _gives(harness: Harness, point: Arrays, expected: Any) -> bool:
    with suppress(Exception):
        assert harness.reference
        (right,) = jax.tree.leaves(harness.reference(*(dtypes.widen(x).reshape(1) for x in point)))
        return np.array_equal(dtypes.widen(right), [expected], equal_nan=True)
    return False


def _one_output(
    fn: Callable[..., Any],
    whole: Program,
    outputs: Arrays,
    measure: Measure,
    compared: Compared,
    fidelity: Fidelity,
) -> Sketch:
    observed, expected = compared.observed, compared.expected
    if numbered := re.fullmatch(r"values(?:-(\d+))?", measure.check):
        suspects = [int(numbered[1] or 0)]
    else:
        suspects = list(range(len(outputs)))
    # Other checks do not say which output they are about, so just one must have their values.
    (position,) = (
        i
        for i in suspects
        if np.array_equal(dtypes.widen(outputs[i]).ravel(), observed.ravel(), equal_nan=True)
    )
    assert measure.errors is not None
    observed, expected, errors = (
        x.reshape(outputs[position].shape) for x in (observed, expected, measure.errors)
    )
    draft, has_all_outputs = _calling(fn, whole, fidelity, position), hasattr(fn, "source")
    own = fidelity.outputs_of_case(fn, whole)[position]
    fidelity.require_values(draft, [own], position if has_all_outputs else None)
    index = f"[{position}]" if has_all_outputs else ""
    # An element that passes and differs may be one that JAX leaves open, and has no right value.
    if observed.size > MOST_SHOWN or not ((observed == expected) | (errors > measure.tolerance)).all():
        place = _worst_place(replace(measure, errors=errors))
        observed, expected, index = observed[place], expected[place], f"{index}{list(place)}"
    ending = _judging(observed, expected, dtypes.cast(expected, compared.dtype), measure)
    return draft, [f"got = np.asarray(got{index})", *ending] if index else ending


def _judging(observed: Any, expected: Any, right: np.ndarray, measure: Measure) -> list[str]:
    """`observed` and `expected` say how it is wrong. They may be a multiple of `got` and `right`."""
    is_rounded = dtypes.is_inexact(right.dtype) and np.isfinite(right).all()
    error = error_between(observed, expected) if is_rounded else None
    if error and right.size == 1 and 0 < TOLERANCES * measure.tolerance < measure.error < math.inf:
        # Half of the error would let half a fix pass. Only the worst element's tolerance is known here.
        error *= TOLERANCES * measure.tolerance / measure.error
    check = assertion("got", "right", right, error)
    return [f"right = {array_source(right)}", 'print("got", got, "but right is", right)', check]
