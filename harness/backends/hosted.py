"""What routes through another runtime share: NumPy arrays go in and come out, on one CPU device."""

from typing import Any

import numpy as np

from jax_conformance.harness.backends.backend import Backend


class Hosted(Backend):
    def __init__(self, name: str, kind: str) -> None:
        super().__init__("cpu")
        self.name, self.kind, self.devices, self.features = name, kind, self.devices[:1], {name}

    def put(self, array: np.ndarray, place: Any) -> np.ndarray:
        return array.copy()

    def holds(self, output: Any) -> bool:
        return isinstance(output, np.ndarray)
