"""The ways in which a fused kernel can get a product or its epilogue wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core


def apply(eqn: core.JaxprEqn, *operands: Any) -> Any:
    return eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))


def _contracted_axes(eqn: core.JaxprEqn) -> Sequence[int]:
    """Of the first operand."""
    if eqn.primitive.name == "dot_general":
        return eqn.params["dimension_numbers"][0][0]
    if eqn.primitive.name == "conv_general_dilated":
        return [eqn.params["dimension_numbers"].lhs_spec[1]]
    return eqn.params["axes"]


def width_of(eqn: core.JaxprEqn) -> int:
    """How many terms one element of the result sums."""
    if eqn.primitive.name == "conv_general_dilated":
        kernel = eqn.invars[1].aval
        return kernel.size // kernel.shape[eqn.params["dimension_numbers"].rhs_spec[0]]
    return math.prod(eqn.invars[0].aval.shape[axis] for axis in _contracted_axes(eqn))


class Defect:
    """What a fused kernel computes in place of its two equations. This one is right."""

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        return apply(eqn, *operands)

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        """`operands[position]` is the product."""
        return apply(eqn, *operands)


@dataclass(frozen=True)
class Tiled(Defect):
    """Only the last tile of the output is wrong. All axes but the last count as rows."""

    rows: int
    columns: int

    def in_tile(self, wrong: Array, right: Array) -> Array:
        mask = np.zeros(right.shape, bool)
        np.atleast_1d(mask).reshape(-1, (right.shape or (1,))[-1])[-self.rows :, -self.columns :] = True
        return jnp.where(mask, wrong, right)


@dataclass(frozen=True)
class Scaled(Defect):
    factor: float

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        result = apply(eqn, *operands)
        return (result.astype(jnp.float32) * self.factor).astype(result.dtype)


@dataclass(frozen=True)
class LostTerms(Tiled):
    """The tile's loop over the contracted axis stops early."""

    terms: int

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        first, *others = operands
        axis = _contracted_axes(eqn)[-1]
        is_read = lax.broadcasted_iota(np.int32, first.shape, axis) < first.shape[axis] - self.terms
        short = jnp.where(is_read, first, jnp.zeros_like(first))
        return self.in_tile(apply(eqn, short, *others), apply(eqn, *operands))


class LostOutput(Tiled):
    """The tile is never written."""

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        result = apply(eqn, *operands)
        return self.in_tile(jnp.zeros_like(result), result)


@dataclass(frozen=True)
class StaleOperand(Tiled):
    """The tile reads a buffer before it is refilled, and so gets the first block of terms for the second."""

    terms: int

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        first, *others = operands
        axis = _contracted_axes(eqn)[-1]
        order = np.arange(first.shape[axis])
        order[self.terms : 2 * self.terms] -= self.terms
        stale = jnp.take(first, order, axis, mode="clip")
        return self.in_tile(apply(eqn, stale, *others), apply(eqn, *operands))


class StaleOutput(Tiled):
    """The tile holds the values of the one to its left."""

    def product(self, eqn: core.JaxprEqn, operands: list[Array]) -> Array:
        result = apply(eqn, *operands)
        return self.in_tile(jnp.roll(result, self.columns, -1), result)


class SkippedEpilogue(Tiled):
    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        return self.in_tile(operands[position], apply(eqn, *operands))


class RepeatedEpilogue(Tiled):
    """As when each half of a split contraction adds the bias."""

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        once = apply(eqn, *operands)
        return self.in_tile(apply(eqn, *operands[:position], once, *operands[position + 1 :]), once)


class ShiftedEpilogue(Tiled):
    """Each column of the tile gets the bias or the scale of the one before."""

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        shifted = [
            x if i == position or not jnp.ndim(x) else jnp.roll(x, 1, -1) for i, x in enumerate(operands)
        ]
        return self.in_tile(apply(eqn, *shifted), apply(eqn, *operands))


@dataclass(frozen=True)
class LeakyActivation(Defect):
    slope: float

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        result = apply(eqn, *operands)
        return result + self.slope * (operands[position] - result)


@dataclass(frozen=True)
class SteepActivation(Defect):
    """As when an approximation has a wrong constant."""

    factor: float

    def epilogue(self, eqn: core.JaxprEqn, operands: list[Array], position: int) -> Array:
        return apply(eqn, operands[position] * self.factor)
