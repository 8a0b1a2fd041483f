"""Harnesses of softmax, log_softmax, logsumexp and logmeanexp, for `jax.nn` and for `jax.scipy.special`."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Derivative, Harness, Requires, Spec, dtypes
from jax_conformance.harness.semantics.composites.estimates import Estimate
from jax_conformance.suites.nn._exponentials import (
    Exponentials,
    log_softmax_derivatives,
    logsumexp_derivatives,
    softmax_derivatives,
    weighted_derivatives,
)
from jax_conformance.suites.nn._judging import (
    Arguments,
    Inputs,
    Shape,
    direction,
    of_derivatives,
    of_values,
    rounded,
)
from jax_conformance.suites.nn._rows import (
    FINITE_LOGITS,
    LOGITS,
    MASKS,
    SMOOTH_LOGITS,
    Along,
    Axis,
    Rows,
    normal,
    one_in_each,
    random_mask,
)

# The `axis` of a call that leaves it out.
DEFAULT = "default"
REDUCTIONS = ("logsumexp", "logmeanexp")
DERIVATIVES = {
    "softmax": softmax_derivatives,
    "log_softmax": log_softmax_derivatives,
    **dict.fromkeys(REDUCTIONS, logsumexp_derivatives),
}


def _positive(rng: Generator, shape: Shape, dtype: str) -> Any:
    return np.exp2(rng.uniform(-3, 3, shape))


def _signed(rng: Generator, shape: Shape, dtype: str) -> Any:
    return _positive(rng, shape, dtype) * rng.choice([-1, 1], shape)


def _some_zero(rng: Generator, shape: Shape, dtype: str) -> Any:
    factors = _positive(rng, shape, dtype)
    return np.where(random_mask(rng, shape), factors, 0)


def _cancelling(rng: Generator, shape: Shape, dtype: str) -> Any:
    return np.where(one_in_each(rng, shape), 1.0, 0.0) - np.where(one_in_each(rng, shape), 1.0, 0.0)


@dataclass(frozen=True)
class Input:
    logits: Rows = normal
    factors: Rows = _positive
    mask: Rows = random_mask
    # What the logits hold where they take no part: under the mask, or with a factor of zero.
    hidden: float | None = None
    hidden_tangent: float | None = None


HIDDEN = {"nan": np.nan, "infinity": np.inf, "huge": 1e300}
WITH_MASK = {
    **{name: Input(mask=mask) for name, mask in MASKS.items()},
    **{f"{name}_under_mask": Input(hidden=value) for name, value in HIDDEN.items()},
}
WITH_FACTORS = {
    "negative_weights": Input(factors=lambda *args: -_positive(*args)),
    "signed_weights": Input(factors=_signed),
    "signed_weights_far_above": Input(logits=LOGITS["far_above"], factors=_signed),
    "zero_weights": Input(factors=_some_zero),
}
# The result is infinite here, or has no derivative in the factors.
WITH_SINGULAR_FACTORS = {
    **{f"{name}_at_zero_weights": Input(factors=_some_zero, hidden=value) for name, value in HIDDEN.items()},
    "only_zero_weights": Input(factors=lambda rng, shape, dtype: np.zeros(shape)),
    "cancelling_weights": Input(logits=LOGITS["equal"], factors=_cancelling),
    "negative_weights_at_infinity": Input(
        logits=LOGITS["plus_infinity"], factors=lambda *args: -_positive(*args)
    ),
}


@dataclass(frozen=True)
class Call:
    """One way to call a function. Its arguments are the logits, then any factors, then any mask."""

    module: str
    name: str
    dtype: str
    shape: Shape
    axis: Axis | str = -1
    # "full", or "shared" for one row that broadcasts.
    where: str | None = None
    b: str | None = None
    keepdims: bool = False
    return_sign: bool = False
    # The logits are multiplied by this first, as by a temperature, which a compiler fuses with the shift.
    scale: float | None = None

    @property
    def along(self) -> Along:
        if not isinstance(self.axis, str):
            return Along(self.shape, self.axis)
        return Along(self.shape, -1 if self.module == "jax.nn" and self.name not in REDUCTIONS else None)

    @property
    def is_complex(self) -> bool:
        return dtypes.kind(self.dtype) == "c"

    @property
    def result_shape(self) -> Shape:
        if self.name not in REDUCTIONS:
            return self.shape
        return self.along.kept if self.keepdims else self.along.reduced

    def __call__(self, x: Any, *others: Any) -> Any:
        options = self._named(others)
        options |= {name: True for name in ("keepdims", "return_sign") if getattr(self, name)}
        if self.axis != DEFAULT:
            options["axis"] = self.axis
        return pkgutil.resolve_name(f"{self.module}.{self.name}")(
            x * self.scale if self.scale else x, **options
        )

    @property
    def _other_names(self) -> list[str]:
        """Of the arguments after the logits."""
        return [name for name in ("b", "where") if getattr(self, name)]

    def _named(self, others: Any) -> dict[str, Any]:
        return dict(zip(self._other_names, others, strict=True))

    def draw(self, source: Input, rng: Generator) -> Arguments:
        along = self.along

        def drawn(rows: Rows, layout: str | None = "full") -> np.ndarray:
            array = along.laid(rows(rng, along.rows, dtypes.real_of(self.dtype)))
            return along.first_row(array) if layout == "shared" else array

        x, others = drawn(source.logits), []
        takes_part = np.ones(self.shape, bool)
        if self.is_complex:
            x = x + 1j * rng.uniform(-4, 4, self.shape)
        if self.b:
            others.append(rounded(drawn(source.factors, self.b), self.dtype))
            takes_part &= others[-1] != 0
        if self.where:
            others.append(drawn(source.mask, self.where))
            takes_part &= others[-1]
        if source.hidden is not None:
            x = np.where(takes_part, x, source.hidden)
        return rounded(x, self.dtype), *others

    def sources(self, logits: dict[str, Rows]) -> dict[str, Input]:
        plain = {name: Input(rows) for name, rows in logits.items()}
        return plain | (WITH_MASK if self.where else {}) | (WITH_FACTORS if self.b else {})

    def _exponentials(self, x: np.ndarray, takes_part: Any, b: np.ndarray | None) -> Exponentials:
        logits = Estimate.exact(x, self.dtype)
        if self.scale:
            logits = logits * Estimate.constant(self.scale, self.dtype)
        factors = None if b is None else Estimate.exact(b, self.dtype)
        return Exponentials(logits.where(takes_part, -np.inf), self.along.axes, factors)

    def values(self, x: np.ndarray, *others: np.ndarray) -> list[Estimate]:
        named = self._named(others)
        mask = np.broadcast_to(named.get("where", True), self.shape)
        exps = self._exponentials(x, mask & (named.get("b", 1) != 0), named.get("b"))
        if self.name not in REDUCTIONS:
            result = (
                exps.shares.where(mask) if self.name == "softmax" else exps.log_shares.where(mask, -np.inf)
            )
            return [result.free(exps.is_empty & mask)]
        results, is_open = [exps.logsumexp(of_modulus=self.return_sign)], exps.has_cancelled
        if self.name == "logmeanexp":
            count = Estimate.exact(mask.sum(exps.axes, keepdims=True), self.dtype)
            results, is_open = [results[0] - count.to(self.dtype).log()], count.value == 0
        if self.return_sign:
            results.append(exps.sign)
        elif self.is_complex:
            # Rounding may take the sum across the logarithm's branch cut.
            is_open = is_open | (exps.total.value.real < 0) & (
                np.abs(exps.total.value.imag) <= exps.total.error
            )
        return [each.free(is_open).map(lambda array: array.reshape(self.result_shape)) for each in results]

    def draw_with_directions(self, source: Input, rng: Generator) -> Arguments:
        args = self.draw(source, rng)
        tangents = [direction(rng, self.shape, self.dtype)]
        if source.hidden_tangent is not None:
            tangents[0] = np.where(args[-1], tangents[0], dtypes.cast(source.hidden_tangent, self.dtype))
        if self.b:
            # The derivative in a factor of zero shows in that factor's own gradient, and spoils nothing else.
            tangents.append(np.where(args[1] != 0, direction(rng, self.shape, self.dtype), args[1]))
        return *args, *tangents, direction(rng, self.result_shape, self.dtype)

    def derivatives(self, x: np.ndarray, *rest: np.ndarray) -> list[Estimate]:
        count = len(self._other_names)
        named, reduces = self._named(rest[:count]), self.name in REDUCTIONS
        mask = np.broadcast_to(named.get("where", True), self.shape)
        exps = self._exponentials(x, mask, named.get("b"))
        tangents = [Estimate.exact(each, self.dtype).where(mask) for each in rest[count:-1]]
        cotangent = Estimate.exact(rest[-1], self.dtype)
        cotangent = (
            cotangent.map(lambda array: array.reshape(self.along.kept)) if reduces else cotangent.where(mask)
        )
        formula: Callable[..., list[Estimate]] = weighted_derivatives if self.b else DERIVATIVES[self.name]
        pushed, *pulled = formula(exps, *tangents, cotangent)
        # Nothing depends on a wholly masked row.
        is_open = ((exps.total.value == 0) | exps.has_cancelled) & mask.any(exps.axes, keepdims=True)
        if reduces:
            pushed = pushed.free(is_open | exps.is_empty).map(lambda array: array.reshape(self.result_shape))
        elif self.name == "softmax":
            pushed = pushed.where(mask).free(is_open)
        else:
            pushed = pushed.free(is_open | ~mask)
        return [pushed, *(each.where(mask).free(is_open) for each in pulled)]


def _inputs(draw: Callable[[Input, Generator], Arguments], sources: dict[str, Input]) -> Inputs:
    return {name: partial(draw, source) for name, source in sources.items()}


def values_of(call: Call, variant: str = "jit") -> Harness:
    sources = call.sources(FINITE_LOGITS if call.is_complex else LOGITS)
    if call.b and not call.is_complex:
        sources |= WITH_SINGULAR_FACTORS
    if variant.endswith("grad"):
        sources = {name: sources[name] for name in ("normal", "ties")}
    returns = [Spec(dtypes.real_of(call.dtype)), Spec(call.dtype)] if call.return_sign else Spec(call.dtype)

    def jvp(args: Any, tangents: Any) -> Any:
        return call.derivatives(*args, tangents[0], np.zeros(call.result_shape))[0].value

    return of_values(
        call,
        _inputs(call.draw, sources),
        call.values,
        returns=returns,
        requires=Requires(api=f"{call.module}.{call.name}"),
        derivative=Derivative(tolerance=32, jvp=jvp),
    )


def derivatives_of(call: Call) -> Harness:
    """First and second derivatives. With `return_sign`, of the logarithm."""
    sources = call.sources(FINITE_LOGITS if call.is_complex else SMOOTH_LOGITS)
    if call.where:
        # As from the logarithm of a masked zero.
        sources["nan_tangent_under_mask"] = Input(hidden=-np.inf, hidden_tangent=np.nan)
    if call.b and not (call.return_sign or call.is_complex):
        # A negative sum gives NaN.
        sources = {
            name: each for name, each in sources.items() if not name.startswith(("negative", "signed"))
        }
    operand = Spec(call.dtype, call.shape)
    harness = of_derivatives(
        (lambda *args: call(*args)[0]) if call.return_sign else call,
        _inputs(call.draw_with_directions, sources),
        call.derivatives,
        Spec(call.dtype, call.result_shape),
        {"x": operand, "b": operand} if call.b else {"x": operand},
        second_order=True,
    )
    return replace(harness, requires=Requires(api=f"{call.module}.{call.name}"))
