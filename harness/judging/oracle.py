"""Judges the outputs of one call on the host: shapes, dtypes, the reference, the property."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.model.records import Harness, Spec
from jax_conformance.harness.semantics.unspecified import AsXla


def judge(harness: Harness, dtype: str, args: Sequence[np.ndarray], outputs: Any) -> Iterator[Measure]:
    for measure in _measures(harness, dtype, args, outputs):
        if measure.ok:
            yield measure
        else:
            # One that has its arguments has named them. They may be widened, and a bound needs their dtypes.
            yield replace(measure, args=args) if measure.args else measure.with_args(args)


def _measures(harness: Harness, dtype: str, args: Sequence[np.ndarray], outputs: Any) -> Iterator[Measure]:
    wide_args = tuple(map(dtypes.widen, args))
    expected = jax.tree.leaves(harness.reference(*wide_args)) if harness.reference else []
    observed = jax.tree.leaves(outputs)
    specs = _specs(harness, dtype, expected)
    yield from (mismatches := list(signature_faults(observed, specs)))
    if len(observed) != len(specs):
        return
    fits = [got.shape == spec.shape for got, spec in zip(observed, specs, strict=True)]
    if mismatches:
        # A table may know of a dtype or of one output's shape, and the rest must still be right.
        observed = [
            dtypes.cast(got if fit else np.zeros(spec.shape or ()), spec.dtype)
            for got, spec, fit in zip(observed, specs, fits, strict=True)
        ]
        outputs = jax.tree.unflatten(jax.tree.structure(outputs), observed)
    if harness.reference:
        compared = against_reference(
            harness.reference, harness.tolerance, args, wide_args, observed, expected
        )
        yield from itertools.compress(compared, fits)
    if harness.check and all(fits):
        measures = list(harness.check(wide_args, jax.tree.map(dtypes.widen, outputs)))
        if not measures and not harness.reference:
            raise HarnessError("`check` yielded no measure, so this input could not have failed")
        yield from measures


def signature_faults(observed: Sequence[np.ndarray], specs: Sequence[Spec]) -> Iterator[Measure]:
    if len(observed) != len(specs):
        yield holds("shape", False, f"observed {len(observed)} outputs, expected {len(specs)}")
        return
    for position, (got, spec) in enumerate(zip(observed, specs, strict=True)):
        if got.shape != spec.shape:
            yield holds("shape", False, f"output {position}: observed {got.shape}, expected {spec.shape}")
        if got.dtype != np.dtype(spec.dtype):
            yield holds("dtype", False, f"output {position}: observed {got.dtype}, expected {spec.dtype}")


def _specs(harness: Harness, dtype: str, expected: Sequence[Any]) -> list[Spec]:
    if harness.returns is None:
        return [Spec(_default_dtype(np.asarray(right).dtype, dtype), np.shape(right)) for right in expected]
    stated = jax.tree.leaves(harness.returns)
    if not harness.reference:
        if any(spec.shape is None for spec in stated):
            raise HarnessError("with no reference, each Spec in `returns` needs a shape")
        return stated
    return [
        Spec(spec.dtype, np.shape(right) if spec.shape is None else spec.shape)
        for spec, right in zip(stated, expected, strict=True)
    ]


def _default_dtype(reference_dtype: np.dtype, case_dtype: str) -> str:
    if not dtypes.is_inexact(reference_dtype):
        return reference_dtype.name
    if not dtypes.is_inexact(case_dtype):
        raise HarnessError(f"the reference gave {reference_dtype} in a {case_dtype} case; state `returns`")
    return dtypes.complex_of(case_dtype) if reference_dtype.kind == "c" else dtypes.real_of(case_dtype)


def _flushed(wide: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The argument as a backend that reads subnormals as zero sees it; the same object if it has none."""
    if not dtypes.is_inexact(dtype):
        return wide
    parts = np.ascontiguousarray(wide).view(np.float64)
    subnormal = (np.abs(parts) < dtypes.tiny(dtype)) & (parts != 0)
    if not subnormal.any():
        return wide
    return np.where(subnormal, np.copysign(0.0, parts), parts).view(wide.dtype).reshape(wide.shape)


def against_reference(
    reference: Callable[..., Any],
    tolerance: Comparator | Sequence[Comparator],
    args: Sequence[np.ndarray],
    wide_args: Sequence[np.ndarray],
    observed: Sequence[np.ndarray],
    expected: Sequence[Any],
) -> Iterator[Measure]:
    comparators = [tolerance] * len(observed) if isinstance(tolerance, Comparator) else tolerance
    scales = {each: jax.tree.leaves(each.scales(reference, wide_args)) or [None] for each in set(comparators)}
    flushed = [_flushed(wide, arg.dtype) for wide, arg in zip(wide_args, args, strict=True)]
    has_subnormals = any(a is not b for a, b in zip(flushed, wide_args, strict=True))
    alternatives = [jax.tree.leaves(reference(*flushed))] if has_subnormals else []
    for position, (got, right, comparator) in enumerate(zip(observed, expected, comparators, strict=True)):
        scale = scales[comparator]
        measure = comparator.measure(
            "values" if len(observed) == 1 else f"values-{position}",
            got,
            right,
            got.dtype,
            scale=scale[position if len(scale) > 1 else 0],
            alternatives=[other[position] for other in alternatives],
        )
        yield comparator.classified(measure, wide_args) if isinstance(comparator, AsXla) else measure
