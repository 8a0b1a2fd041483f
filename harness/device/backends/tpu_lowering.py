"""The programs that JAX would give a TPU, compiled and run by the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.survey import is_exportable


class TpuLowering(Backend):
    def __init__(self) -> None:
        super().__init__("cpu")
        self.name, self.lowering, self.kind = "tpu-lowering", "tpu", "in the CPU's arithmetic"
        # An eager call would take the CPU's own lowering.
        self.features = {self.name}

    def supports_primitive(self, primitive: str, dtype: str) -> bool:
        return is_exportable(primitive)

    def _lowered_for_tpu(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        anywhere = [jax.export.DisabledSafetyCheck.platform()]
        return jax.export.export(jax.jit(fn), platforms=["tpu"], disabled_checks=anywhere)(*args).call

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        lowered = partial(self._lowered_for_tpu(fn, args))
        vars(lowered).update(jit_options=getattr(fn, "jit_options", {}))
        return super().compile(lowered, args)

    def cost(self, fn: Callable[..., Any], args: Sequence[Any]) -> dict[str, float]:
        return self._counted(self._lowered_for_tpu(fn, args), args)
