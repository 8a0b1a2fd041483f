"""A device's stated accuracy, and the time during which it widens the rules' bounds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from jax_conformance.harness.model.formats import LEAST_PRODUCT_BITS, float64_in_pairs, products_keeping
from jax_conformance.harness.model.uses import Uses


class Function(NamedTuple):
    name: str
    dtype: str
    # Whether the program asks for `accuracy=HIGHEST`.
    at_highest: bool = False


class Figure(NamedTuple):
    """The worst error of a function, and the table entry that states it."""

    ulps: float
    entry: str


@dataclass(frozen=True)
class Accuracy:
    figures: Mapping[Function, Figure] = field(default_factory=dict)
    # The entry which says that a float64 is a pair of float32 values.
    pairs_entry: str = ""
    # Of a float32 operand, in a product at the default precision.
    product_bits: int = LEAST_PRODUCT_BITS

    def figure(self, function: Function) -> Figure | None:
        return self.figures.get(function) or self.figures.get(function._replace(at_highest=False))

    @contextmanager
    def formats(self, x64: bool) -> Iterator[None]:
        """To enter before a harness is built. Without 64-bit mode, every float64 is the host's own."""
        with float64_in_pairs(x64 and bool(self.pairs_entry)), products_keeping(self.product_bits):
            yield


@dataclass
class Widening:
    accuracy: Accuracy
    # Of the current program, for a bound that covers all of it.
    uses: Uses = field(default_factory=dict)
    # The entries whose figures have widened some bound.
    entries: set[str] = field(default_factory=set)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _widening.set(self)
        try:
            yield
        finally:
            _widening.reset(token)

    def ulps(self, function: Function, usual: float) -> float:
        figure = self.accuracy.figure(function)
        if not figure or figure.ulps <= usual:
            return usual
        self.entries.add(figure.entry)
        return figure.ulps


_widening: ContextVar[Widening | None] = ContextVar("widening", default=None)


def current_widening() -> Widening | None:
    return _widening.get()
