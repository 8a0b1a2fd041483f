"""Makes harnesses of a function, and of its derivatives, from formulas on estimates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, dtypes, inputs
from jax_conformance.harness.model.comparators import Within
from jax_conformance.harness.semantics.composites.estimates import Estimate

Shape = tuple[int, ...]
Arguments = tuple[np.ndarray, ...]
Inputs = Mapping[str, Callable[[Generator], Arguments]]
Formula = Callable[..., Sequence[Estimate]]


def rounded(values: Any, dtype: str) -> np.ndarray:
    """Finite values stay finite. None is subnormal, since a backend may read that as zero."""
    array = np.asarray(values)
    if array.dtype.kind != "c":
        array = np.where(np.isfinite(array), np.clip(array, -dtypes.huge(dtype), dtypes.huge(dtype)), array)
    return dtypes.cast(np.where(np.abs(array) < dtypes.tiny(dtype), 0, array), dtype)


def direction(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """A tangent or a cotangent."""
    return rounded(dtypes.widen(inputs.normal(rng, shape, dtype)), dtype)


def of_values(fn: Callable[..., Any], drawn: Inputs, formula: Formula, **options: Any) -> Harness:
    """`formula(*args)` gives an estimate of each output."""
    last_args: Arguments = ()
    last_estimates: Sequence[Estimate] = ()

    def estimates(args: Arguments) -> Sequence[Estimate]:
        # The engine asks for the values and then for their bounds, and one evaluation gives both.
        nonlocal last_args, last_estimates
        if list(map(id, args)) != list(map(id, last_args)):
            last_args, last_estimates = args, formula(*args)
        return last_estimates

    return Harness(
        fn,
        drawn,
        reference=lambda *args: [each.value for each in estimates(args)],
        tolerance=Within(lambda *args: [each.error for each in estimates(args)]),
        **options,
    )


def of_derivatives(
    fn: Callable[..., Any],
    drawn: Inputs,
    formula: Formula,
    result: Spec,
    varied: Mapping[str, Spec],
    *,
    second_order: bool = False,
) -> Harness:
    """An input is the `varied` arguments, the other ones, a tangent for each varied one, and a cotangent.

    `formula` takes the same, and gives the JVP, each argument's VJP and, for `second_order`, the derivative
    of each VJP along the tangents.
    """
    count = len(varied)

    def derivatives(*args: Any) -> tuple[Any, ...]:
        arguments, cotangent = args[:-1], args[-1]
        primals, fixed, tangents = arguments[:count], arguments[count:-count], arguments[-count:]

        def call(*chosen: Any) -> Any:
            return fn(*chosen, *fixed)

        def gradients(*chosen: Any) -> Any:
            return jax.vjp(call, *chosen)[1](cotangent)

        pushed = jax.jvp(call, primals, tangents)[1]
        if not second_order:
            return pushed, *gradients(*primals)
        pulled, forward_over_reverse = jax.jvp(gradients, primals, tangents)
        # The Hessian is symmetric.
        reverse_over_reverse = jax.vjp(gradients, *primals)[1](tangents)
        return pushed, *pulled, *forward_over_reverse, *reverse_over_reverse

    modes = ["vjp", "jvp-of-vjp", "vjp-of-vjp"] if second_order else ["vjp"]
    specs = {"jvp": result} | {f"{mode}-{name}": spec for mode in modes for name, spec in varied.items()}

    def check(args: Arguments, outputs: Sequence[np.ndarray]) -> Iterator[Measure]:
        estimates = list(formula(*args))
        if second_order:
            # Both modes of the second derivative have the same estimates.
            estimates += estimates[-count:]
        for (name, spec), observed, right in zip(specs.items(), outputs, estimates, strict=True):
            yield Within(np.abs).measure(name, observed, right.value, spec.dtype, scale=right.error)

    return Harness(derivatives, drawn, check=check, returns=tuple(specs.values()))
