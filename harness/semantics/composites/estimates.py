"""Running error analysis: a formula on estimates gives its right value and how far off a kernel may be.

Each step may be off by one ULP, and each function by what its primitive's rule allows. A sum may go in
any order, in float32 at least. A difference may be off by one ULP of its operands, which also covers a
kernel that multiplies a bracket out.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator
from jax_conformance.harness.semantics.registry import excess, oracle_for
from jax_conformance.harness.semantics.rules.elementwise.bounds import extended, free

Axes = tuple[int, ...]


def accumulator(dtype: str) -> str:
    return "float32" if dtype in dtypes.HALF else dtype


def step_error(dtype: str) -> float:
    """Relative, of one sum or product."""
    ulps = 2 if dtypes.kind(dtype) == "c" else 1
    return (ulps + excess("add", dtype) + excess("mul", dtype)) * dtypes.eps(dtype)


def function_error(primitive: str, dtype: str) -> float:
    """Relative, of one call."""
    oracle = oracle_for(primitive, dtype)
    bound = (oracle.usual or oracle).tolerance
    assert isinstance(bound, Comparator)
    return (bound.tolerance + excess(primitive, dtype)) * dtypes.eps(dtype)


def underflow(dtype: str) -> float:
    """A backend may flush an intermediate value, except in float16."""
    return 2 * dtypes.tiny(dtype) * (dtypes.eps(dtype) if dtype == "float16" else 1)


@dataclass(frozen=True)
class Estimate:
    value: np.ndarray
    error: np.ndarray
    # What the next step may round to.
    dtype: str

    @classmethod
    def exact(cls, values: Any, dtype: str) -> "Estimate":
        array = np.asarray(values)
        wide = extended(array if array.dtype.kind in "fc" else array.astype(np.float64), dtype)
        return cls(wide, np.zeros_like(wide.real), dtype)

    @classmethod
    def constant(cls, value: float, dtype: str) -> "Estimate":
        return cls.exact(value, dtype).to(dtype)

    def _step(self, value: Any, inherited: Any, size: Any) -> "Estimate":
        return Estimate(value, inherited + step_error(self.dtype) * size + underflow(self.dtype), self.dtype)

    def _call(self, primitive: str, value: Any, inherited: Any) -> "Estimate":
        own = function_error(primitive, self.dtype) * np.abs(value)
        return Estimate(value, inherited + own + underflow(self.dtype), self.dtype)

    def __add__(self, other: "Estimate") -> "Estimate":
        size = np.abs(self.value) + np.abs(other.value)
        return self._step(self.value + other.value, self.error + other.error, size)

    def __neg__(self) -> "Estimate":
        return replace(self, value=-self.value)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + -other

    def __mul__(self, other: "Estimate") -> "Estimate":
        value = self.value * other.value
        inherited = self.error * (np.abs(other.value) + other.error) + np.abs(self.value) * other.error
        return self._step(value, inherited, np.abs(value))

    def __matmul__(self, other: "Estimate") -> "Estimate":
        size, value = np.abs(self.value), self.value @ other.value
        summed = size.shape[-1] * step_error(accumulator(self.dtype)) * size
        inherited = (self.error + summed) @ (np.abs(other.value) + other.error) + size @ other.error
        return self._step(value, inherited, np.abs(value))

    def sum(self, axes: Axes) -> "Estimate":
        """Keeps the axes. No addition loses more than the term that it adds, so small terms cost little."""
        size = np.abs(self.value)
        total = size.sum(axes, keepdims=True)
        lost = np.minimum(size, step_error(accumulator(self.dtype)) * total)
        return self._step(
            self.value.sum(axes, keepdims=True), (self.error + lost).sum(axes, keepdims=True), total
        )

    def _least(self, least: float) -> Any:
        """The smallest modulus that a kernel can hold, if it is sure to reach `least`."""
        return np.maximum(np.abs(self.value) - self.error, least)

    def reciprocal(self, least: float = 0.0) -> "Estimate":
        return self._call("div", 1 / self.value, self.error / np.abs(self.value) / self._least(least))

    def log(self, least: float = 0.0) -> "Estimate":
        return self._call("log", np.log(self.value), np.log1p(self.error / self._least(least)))

    def rsqrt(self, least: float) -> "Estimate":
        value = 1 / np.sqrt(self.value)
        moved = np.maximum(
            1 / np.sqrt(self._least(least)) - value, value - 1 / np.sqrt(self.value + self.error)
        )
        return self._call("rsqrt", value, moved)

    def to(self, dtype: str) -> "Estimate":
        """Rounded to that type."""
        return replace(self, dtype=dtype)._step(self.value, self.error, np.abs(self.value))

    def where(self, chosen: Any, otherwise: float = 0.0) -> "Estimate":
        """Exactly `otherwise` in the other elements."""
        return Estimate(np.where(chosen, self.value, otherwise), np.where(chosen, self.error, 0), self.dtype)

    def map(self, move: Any) -> "Estimate":
        """`move` rearranges the elements of an array."""
        return Estimate(move(self.value), move(self.error), self.dtype)

    def free(self, where: Any) -> "Estimate":
        """As a last step: any answer passes in those elements."""
        return replace(self, value=free(self.value, where))
