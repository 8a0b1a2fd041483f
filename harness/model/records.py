"""The harness record: one function, its inputs, and how its outputs are judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from jax_conformance.harness.model.comparators import Comparator, Exact
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.inputs import Inputs, Shape
from jax_conformance.harness.model.measures import Measure

# `normal@2` is the input `normal`, drawn again for the second time.
REDRAWN = "@"
TURNS_FROM = 2**30


@dataclass(frozen=True)
class Spec:
    """What one output must be. With a reference, the shape can be left to it."""

    dtype: str
    shape: Shape | None = None


@dataclass(frozen=True)
class Raises:
    """The error that every backend must raise. `message` is a regular expression to search for."""

    type: type[Exception] | tuple[type[Exception], ...]
    message: str


@dataclass(frozen=True)
class Requires:
    """What the backend must offer; otherwise the case is skipped, with the reason."""

    devices: int = 1
    feature: str | None = None
    # A dotted name, such as "jax.lax.linalg.ormqr", that not every supported JAX has.
    api: str | None = None
    # In bytes, on one device. Cases that need over TURNS_FROM run one at a time.
    memory: int = 0


@dataclass(frozen=True)
class Budget:
    """Ceilings on the compiler's own count of what the program costs."""

    flops: float | None = None
    bytes: float | None = None


@dataclass(frozen=True)
class Derivative:
    """How the `grad` variant differentiates a harness."""

    # Normwise, in eps of the output's dtype.
    tolerance: float = 64
    # The exact `jvp(args, tangents)`. Without it, the reference is differenced.
    jvp: Callable[[Sequence[Any], Sequence[Any]], Any] | None = None
    # Positions of the arguments to vary; by default every inexact one.
    wrt: tuple[int, ...] | None = None
    # As a `custom_vjp` is. Outside the built-in suites that is found out by tracing.
    is_reverse_only: bool = False


# The positions of the arguments that it differentiates by, in rising order. () is the value itself.
Partial = tuple[int, ...]


@dataclass(frozen=True)
class Pointwise:
    """An elementwise function, whose every element is judged by its own size and conditioning."""

    # `exact(args, order)` gives each partial derivative up to that order. NaN or a mask: there is none.
    exact: Callable[[Sequence[Any], int], Mapping[Partial, Any]]
    ulps: float = 16
    wrt: tuple[int, ...] = (0,)
    # Those that have second derivatives, if not all of `wrt`.
    twice: tuple[int, ...] | None = None
    # Those whose rounding a result may magnify, if not those of `wrt`.
    rounded: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Placement:
    """The sizes of a mesh's axes x and y, and the parts of each argument's `PartitionSpec`."""

    mesh: Shape
    specs: Sequence[tuple[Any, ...]]


@dataclass(frozen=True)
class Harness:
    """Host code (`reference`, `check`, a comparator's `scale`) sees floats widened to double precision."""

    fn: Callable[..., Any]
    inputs: Inputs
    reference: Callable[..., Any] | None = None
    # One comparator, or one for each output.
    tolerance: Comparator | Sequence[Comparator] = field(default_factory=Exact)
    # A property: `check(args, outputs)` yields measures.
    check: Callable[[Any, Any], Iterable[Measure]] | None = None
    # A pytree of Spec. By default, the reference's shapes, with floats in the case's precision.
    returns: Any = None
    raises: Raises | None = None
    requires: Requires = Requires()
    deterministic: bool = True
    # `context(backend)` is entered around the whole case: JAX flags, or an interpreter.
    context: Callable[[Any], AbstractContextManager[Any]] | None = None
    derivative: Derivative = Derivative()
    budget: Budget | None = None
    # This and `pointwise` are for the built-in suites, and are not public.
    # For the `sharded` variant, in place of a layout. The function then shards its own results.
    placement: Placement | None = None
    # For the `grad` variants, in place of `derivative`. They then judge derivatives alone.
    pointwise: Pointwise | None = None
    # The positions of the arguments whose buffers the `jit` variant gives away, as `donate_argnums` does.
    donated: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not self.inputs:
            raise HarnessError("the harness has no input; does any of its families fit the dtype?")
        if any(REDRAWN in name for name in self.inputs):
            raise HarnessError(f"an input's name may not hold {REDRAWN!r}, which marks a further draw")
        if not (self.reference or self.check or self.raises or self.pointwise):
            raise HarnessError("the harness judges nothing; give it `reference`, `check` or `raises`")
        if self.check and not self.reference and self.returns is None:
            raise HarnessError("a harness with no reference must state its outputs in `returns`")
