"""Drafts scripts that make a failing case's own call, on literal values. This runs in a fresh worker."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from jax_conformance.harness.backends.backend import Backend
from jax_conformance.harness.execution.program import Subject
from jax_conformance.harness.execution.variants import build_program
from jax_conformance.harness.fuzzing.literals import Unprintable, array_source
from jax_conformance.harness.fuzzing.printing import value_names
from jax_conformance.harness.fuzzing.program import Program
from jax_conformance.harness.fuzzing.script import script_of
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.measures import DERIVATIVE_CHECK, Compared, Measure
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.records import Harness
from jax_conformance.harness.reports.recording import expressions, watch_public_functions
from jax_conformance.harness.runner.plan import cases_by_id
from jax_conformance.harness.runner.worker import Worker
from jax_conformance.harness.semantics.interpreter import Arrays

# The most elements of an output that is judged whole.
MOST_SHOWN = 16
# An error mostly recurs with no more than this many elements along each axis.
CORNER = 3
FINITE = "finite"
_WAIT = "jax.block_until_ready(got)"

# A function `f` with its arguments, and the lines that judge its result, which is `got`.
Draft = tuple[Program, list[str]]


def has_right_answer(failure: Failure) -> bool:
    """Whether a line can say what is right. For a residual or a statistic, that takes the suite's code."""
    return not failure.measure or failure.check == FINITE or failure.measure.compared is not None


def draft_scripts(worker: Worker, case_id: str, input_name: str, failure: Failure) -> list[str]:
    """Shortest first. None has been run."""
    watch_public_functions()
    settings, backend, scripts = worker.settings, worker.backend, []
    (case,) = cases_by_id(settings.suite, [case_id])
    # Any step may refuse a function that does more than call JAX.
    with worker.crash_log.recording(settings.timeout), suppress(Exception), ExitStack() as stack:
        stack.enter_context(worker.accuracy.formats(case.x64))
        stack.enter_context(np.errstate(all="ignore"))
        subject = Subject(case, case.harness(), [input_name], settings.seed)
        for program, ending in _drafts(subject, backend, failure, stack):
            is_platform = type(backend) is Backend
            scripts.append(script_of(program, failure.kind, ending, settings, is_platform=is_platform))
    return scripts


def _drafts(subject: Subject, backend: Backend, failure: Failure, stack: ExitStack) -> Iterator[Draft]:
    harness, measure, built = subject.harness, failure.measure, build_program(subject, backend)
    args = list(next(built.trials).args)
    stack.enter_context(jax.enable_x64(subject.case.x64))
    stack.enter_context(backend.scope(built.mesh))
    shardings = built.shardings(tuple(args)) if built.shardings else []
    mesh = built.mesh.devices.shape if built.mesh else ()
    specs = [tuple(each.spec) for each in shardings if isinstance(each, NamedSharding)]
    whole = Program("", [args], subject.case.x64, mesh, specs)
    if measure and measure.compared and not mesh:
        with suppress(Unprintable):
            yield _one_element(subject, measure, measure.compared, whole)
    if failure.kind == "error" and not mesh:
        corners = [np.asarray(x[(slice(CORNER),) * x.ndim]) for x in args]
        with suppress(Unprintable):
            yield _calling(built.fn, replace(whole, calls=[corners])), [_WAIT]
    if not measure:
        yield _calling(built.fn, whole), [_WAIT]
    elif not measure.compared:
        # A batch may have a member with no answer, which is rightly NaN.
        if not all(x.ndim <= 2 and np.isfinite(x).all() for x in args):
            return
        finite = "assert all(np.isfinite(x).all() for x in jax.tree.leaves(got))"
        yield _calling(built.fn, whole), ['print("got", got, "but all should be finite")', finite]
    else:
        is_pushed = measure.check == "jvp" and subject.case.variant == "grad"
        fn = _pushing(harness, subject.arguments(subject.inputs[0])) if is_pushed else built.fn
        placed = list(map(backend.put, args, shardings or [backend.devices[0]] * len(args)))
        with harness.context(backend) if harness.context else ExitStack():
            outputs = jax.tree.leaves(backend.run(backend.compile(fn, placed), placed))
        yield _one_output(fn, whole, list(map(np.array, outputs)), measure, measure.compared)


def _pushing(harness: Harness, sample: Sequence[np.ndarray]) -> Callable[..., Any]:
    """The JVP alone, of the arguments of a `grad` case: the primals, the tangents and the cotangents."""
    wrt = harness.derivative.wrt or [i for i, x in enumerate(sample) if dtypes.is_inexact(x.dtype)]

    def pushed(*flat: Any) -> Any:
        args, tangents = flat[: len(sample)], flat[len(sample) :][: len(wrt)]

        def varied(*chosen: Any) -> Any:
            replaced = dict(zip(wrt, chosen, strict=True))
            return harness.fn(*(replaced.get(i, arg) for i, arg in enumerate(args)))

        return jax.jvp(varied, tuple(args[i] for i in wrt), tangents)[1]

    return pushed


def _calling(fn: Callable[..., Any], program: Program, output: int | None = None) -> Program:
    """With the source of `fn`, or of one of its outputs, and only the arguments which that uses."""
    names = dict(zip(value_names(), program.args, strict=False))
    # A stored program has its own text, whose shared values an expression would repeat.
    if source := getattr(fn, "source", ""):
        return replace(program, source=source.rstrip())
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
    )


def _worst_place(measure: Measure) -> tuple[int, ...]:
    assert measure.errors is not None
    return tuple(map(int, np.unravel_index(measure.errors.argmax(), measure.errors.shape)))


def _one_element(subject: Subject, measure: Measure, compared: Compared, whole: Program) -> Draft:
    """Raises Unprintable unless the oracle confirms that the function is elementwise."""
    harness, place, shape = subject.harness, _worst_place(measure), compared.observed.shape
    if not measure.args or any(arg.shape not in (shape, ()) for arg in measure.args):
        raise Unprintable("one element of arguments with unlike shapes")
    point = [np.asarray(arg[place]) if arg.shape else arg for arg in measure.args]
    fn, observed, expected = harness.fn, compared.observed[place], compared.expected[place]
    right = expected
    if harness.pointwise and DERIVATIVE_CHECK.fullmatch(measure.check):
        positions = [int(digit) for digit in measure.check if digit.isdigit()]
        is_complex = point[positions[0]].dtype.kind == "c"
        outer = jax.jacfwd if measure.check.endswith("forward") else jax.grad
        fn = jax.grad(fn, argnums=positions[0], holomorphic=is_complex) if len(positions) == 2 else fn
        fn = outer(fn, argnums=positions[-1], holomorphic=is_complex)
        wide = [dtypes.widen(x).reshape(1) for x in point]
        right = np.ravel(harness.pointwise.exact(wide, len(positions)).get(tuple(sorted(positions)), 0.0))[0]
    elif not harness.pointwise and not _gives(harness, point, expected):
        raise Unprintable("one element of a function that is not elementwise")
    ending = _judging(observed, expected, dtypes.cast(right, compared.dtype))
    return _calling(fn, replace(whole, calls=[point])), ending


def _gives(harness: Harness, point: Arrays, expected: Any) -> bool:
    with suppress(Exception):
        assert harness.reference
        (right,) = jax.tree.leaves(harness.reference(*(dtypes.widen(x).reshape(1) for x in point)))
        return np.array_equal(dtypes.widen(right), [expected], equal_nan=True)
    return False


def _one_output(
    fn: Callable[..., Any], whole: Program, outputs: Arrays, measure: Measure, compared: Compared
) -> Draft:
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
    index = f"[{position}]" if hasattr(fn, "source") else ""
    # An element that passes and differs may be one that JAX leaves open, and has no right value.
    if observed.size > MOST_SHOWN or not ((observed == expected) | (errors > measure.tolerance)).all():
        place = _worst_place(replace(measure, errors=errors))
        observed, expected, index = observed[place], expected[place], f"{index}{list(place)}"
    ending = _judging(observed, expected, dtypes.cast(expected, compared.dtype))
    return _calling(fn, whole, position), [f"got = np.asarray(got{index})", *ending] if index else ending


def _judging(observed: Any, expected: Any, right: np.ndarray) -> list[str]:
    """`observed` and `expected` say how it is wrong. They may be a multiple of `got` and `right`."""
    # NumPy's tests do not know the NaN of bfloat16.
    got, wanted = ("np.float32(got)", "np.float32(right)") if right.dtype.kind == "V" else ("got", "right")
    if not dtypes.is_inexact(right.dtype) or not np.isfinite(right).all():
        assertion = f"np.testing.assert_array_equal({got}, {wanted})"
    elif not np.isfinite(observed).all():
        assertion = "assert np.isfinite(got).all()"
    elif error := np.abs(observed - expected).max():
        assertion = f"np.testing.assert_allclose({got}, {wanted}, rtol=0, atol={error / 2:.2g})"
    else:
        assertion = "assert (np.signbit(got) == np.signbit(right)).all()"
    return [f"right = {array_source(right)}", 'print("got", got, "but right is", right)', assertion]
