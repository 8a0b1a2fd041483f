"""The kernel on the device: a compiled program for its values, and one for each mode of derivative."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from jax.extend import core

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.survey import has_forward_mode
from jax_conformance.harness.judging.against.modes import FORWARD, REVERSE, VALUES, Calling, Input, Signature
from jax_conformance.harness.judging.programs.device import Device, DeviceFailure
from jax_conformance.harness.judging.programs.findings import Culprit
from jax_conformance.harness.judging.programs.tracing import Traced
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.semantics.rule import Arrays

_RULE_FOR = {REVERSE: "custom_vjp_call", FORWARD: "custom_jvp_call"}
_OPAQUE = ("pallas_call", "ffi_call", "pure_callback")
_HAND_WRITTEN = (*_OPAQUE, *_RULE_FOR.values())


@dataclass
class Kernel:
    fn: Callable[..., Any]
    signature: Signature
    device_for: Callable[[Traced], Device]
    devices: dict[str, Device] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.traced = self.signature.traced(self.fn, [], Input(self.signature.arrays), is_opaque=True)
        self.devices[VALUES] = self.device_for(self.traced)
        self.outputs, self.names = self.traced.graph.outputs, self.signature.names_of(self.fn)
        self.floats = [place for place, value in enumerate(self.outputs) if dtypes.is_inexact(value.dtype)]
        self.primitives = list(_outermost(self.traced.jaxpr))

    def culprit(self, failure: Failure) -> Culprit:
        """The whole kernel, under the name of the primitive that is most likely its hand-written part."""
        fn, inputs = inspect.unwrap(self.fn), self.traced.graph.inputs
        while isinstance(fn, partial) or hasattr(fn, "fun"):
            fn = inspect.unwrap(fn.func if isinstance(fn, partial) else fn.fun)
        primitive = next((each for each in _HAND_WRITTEN if each in self.primitives), "jit")
        code, name = getattr(fn, "__code__", None), getattr(fn, "__name__", "kernel")
        return Culprit(
            primitive=primitive,
            source=f"{code.co_filename}:{code.co_firstlineno}" if code else "",
            number=1,
            dtype=self.outputs[0].dtype_name,
            shapes=[list(value.shape) for value in inputs],
            equation=f"{name}({', '.join(map(str, inputs))}) -> {', '.join(map(str, self.outputs))}",
            kind=failure.kind,
            miscompiled=False,
            message=failure.message,
            excess=None,
            limitations=[],
        )

    @property
    def calling(self) -> Calling:
        is_platform = type(self.devices[VALUES].backend) is Backend
        return Calling(self.signature.places, list(self.signature.varied), self.floats, is_platform)

    @property
    def has_own_derivative(self) -> bool:
        return any(map(self._declares, _RULE_FOR))

    def _declares(self, mode: str) -> bool:
        """The rule of a `relu` beside a kernel that has none promises nothing."""
        without = {*_OPAQUE, _RULE_FOR[REVERSE]} if mode == FORWARD else set(_OPAQUE)
        return _RULE_FOR[mode] in self.primitives and without.isdisjoint(self.primitives)

    def add_modes(self, given: Input) -> None:
        """With no rule of its own, both modes are JAX's derivative of the same code, and one will do."""
        for mode in (REVERSE, FORWARD) if self.floats and self.signature.varied else ():
            if REVERSE in self.devices and _RULE_FOR[mode] not in self.primitives:
                continue
            is_declared = self._declares(mode)
            try:
                traced = self.signature.traced(self.fn, [mode], given, is_opaque=True)
            except UsageError as error:
                self.doubts += [f"its {mode} mode, since {error}"] * is_declared
                continue
            if not has_forward_mode(traced.jaxpr):
                continue
            device = self.device_for(traced)
            try:
                device.whole_on(mode, given.flat([mode]))
            except DeviceFailure as error:
                # JAX may trace a derivative of a Pallas kernel that no compiler takes.
                if not is_declared and error.failure.kind == "error":
                    continue
            self.devices[mode] = device

    def called(self, modes: Sequence[str], given: Input) -> dict[str, Arrays]:
        outputs = {}
        for mode in (VALUES, *modes):
            try:
                outputs[mode] = self.devices[mode].whole_on(mode, given.flat([mode]))
            except DeviceFailure as error:
                message = f"in {mode} mode: " * (mode != VALUES) + error.failure.message
                raise DeviceFailure(replace(error.failure, message=message)) from error
        return outputs

    def repeated(self, modes: Sequence[str]) -> dict[str, Arrays]:
        """Of each program's first call, the outputs that now have other bits."""
        return {
            mode: outputs for mode in (VALUES, *modes) if (outputs := self.devices[mode].whole_again(mode))
        }


def _outermost(jaxpr: Any) -> Iterator[str]:
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        if eqn.primitive.name not in _HAND_WRITTEN:
            for inner in core.jaxprs_in_params(eqn.params):
                yield from _outermost(inner)
