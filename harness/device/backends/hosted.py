"""A backend for another runtime: NumPy arrays go in and come out, on one CPU device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.model.errors import UsageError


class Hosted(Backend):
    """Subclass it, and write `compile`. `name` chooses the built-in table, and `kind` names the device."""

    def __init__(self, name: str, kind: str = "cpu") -> None:
        if type(self).compile is Hosted.compile:
            raise UsageError(f"{type(self).__name__} needs a `compile` method")
        super().__init__("cpu")
        self.name, self.kind, self.devices, self.features = name, kind, self.devices[:1], {name}

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        """Returns a function of NumPy arrays like `args`, which returns what `fn` does, as NumPy arrays."""
        raise NotImplementedError

    def put(self, array: np.ndarray, place: Any) -> np.ndarray:
        return array.copy()

    def holds(self, output: Any) -> bool:
        return isinstance(output, np.ndarray | np.generic)
