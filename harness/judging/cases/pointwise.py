"""The `grad` variant of an elementwise function: every first and second derivative, in both modes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.judging.cases.subject import Form, Member, NamedMeasures, Subject
from jax_conformance.harness.judging.oracle import signature_faults
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.measures import derivative_positions
from jax_conformance.harness.model.recordings import Arguments, Call
from jax_conformance.harness.model.records import Pointwise, Spec
from jax_conformance.harness.semantics.composites.pointwise import PointwiseJudge

Function = Callable[..., Any]


def varying(fn: Function, args: Sequence[Any], positions: Sequence[int]) -> Function:
    """`fn` of the arguments at `positions` alone. The others stay as in `args`."""

    def varied(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return fn(*(replaced.get(i, arg) for i, arg in enumerate(args)))

    return varied


def _forward(fn: Function, args: Sequence[Any], position: int, tangent: Any) -> Any:
    """The other arguments are constants, since a tangent of zero would turn an infinite slope into NaN."""
    return jax.jvp(varying(fn, args, [position]), (args[position],), (tangent,))[1]


def _reverse(fn: Function, args: Sequence[Any], positions: Sequence[int], cotangent: Any) -> dict[int, Any]:
    output, pull_back = jax.vjp(varying(fn, args, positions), *(args[i] for i in positions))
    cotangent = cotangent if dtypes.kind(output.dtype) == "c" else cotangent.real
    return dict(zip(positions, pull_back(cotangent), strict=True))


def _direction(arg: np.ndarray, seed: int, is_complex: bool) -> np.ndarray:
    """Of modulus from a half to 1, so that no product overflows. A rule that drops or conjugates it fails."""
    rng = np.random.default_rng(seed)
    phase = np.exp(2j * np.pi * rng.random(arg.shape)) if is_complex else rng.choice([-1, 1], arg.shape)
    dtype = dtypes.complex_of(arg.dtype) if is_complex else arg.dtype
    return formats.held(dtypes.cast(phase * rng.uniform(0.5, 1, arg.shape), dtype))


def differentiated_pointwise(
    subject: Subject, function: Function, pointwise: Pointwise, sample: Arguments
) -> Form:
    """A complex argument's function must be holomorphic; give any other its two parts as real arguments."""
    wrt = pointwise.wrt
    twice = wrt if pointwise.twice is None else pointwise.twice
    varied = sample[wrt[0]]
    result = Spec(subject.harness.returns.dtype, varied.shape)
    tangent = _direction(varied, 0, dtypes.kind(varied.dtype) == "c")
    cotangent = _direction(varied, 1, dtypes.kind(result.dtype) == "c")

    def fn(*flat: Any) -> dict[str, Any]:
        *args, t, c = flat

        def gradient(i: int, *point: Any) -> Any:
            return _reverse(function, point, twice, c)[i]

        outputs = {f"d{i}-forward": _forward(function, args, i, t) for i in wrt}
        outputs |= {f"d{i}-reverse": slope for i, slope in _reverse(function, args, wrt, c).items()}
        for i in twice:
            outputs |= {f"d{i}d{j}-forward": _forward(partial(gradient, i), args, j, t) for j in twice}
            outputs |= {
                f"d{i}d{j}-reverse": h for j, h in _reverse(partial(gradient, i), args, twice, t).items()
            }
        return outputs

    def judge(call: Call, outputs: dict[str, Any], member: Member) -> NamedMeasures:
        judging = PointwiseJudge(pointwise, call.args[:-2], subject.case.dtype, 2 if twice else 1)
        t, c = map(dtypes.extend, call.args[-2:])
        for check, got in outputs.items():
            positions = tuple(sorted(derivative_positions(check)))
            is_pushed = len(positions) == 1 and check.endswith("forward")
            factor = t if is_pushed else c if len(positions) == 1 else c * t
            spec = result if is_pushed else Spec(varied.dtype.name, varied.shape)
            for measure in list(signature_faults([got], [spec])) or judging.measures(
                check, positions, got, factor
            ):
                yield call.inputs[0], measure

    return Form(fn, judge, lambda call, member: replace(call, args=(*call.args, tangent, cotangent)))
