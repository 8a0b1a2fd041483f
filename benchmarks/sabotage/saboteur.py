"""A backend that computes nothing, and returns garbage of the right shapes and dtypes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_conformance import Backend, dtypes
from jax_conformance.harness.device.call import fingerprint

Garbage = Callable[[np.random.Generator, tuple[int, ...], np.dtype], np.ndarray]


def _random_bits(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if dtype.name in ("bool", "int4", "uint4"):
        return rng.integers(0, 2, shape)
    return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype).reshape(shape)


GARBAGE: dict[str, Garbage] = {
    "42": lambda rng, shape, dtype: np.full(shape, 42),
    "noise": lambda rng, shape, dtype: rng.normal(0, 3, shape),
    "bits": _random_bits,
    "zero": lambda rng, shape, dtype: np.zeros(shape),
    "nan": lambda rng, shape, dtype: np.full(shape, np.nan if dtypes.is_inexact(dtype) else -1),
}


class Saboteur(Backend):
    """It keeps the protocol: outputs are on the device or the mesh, and a second call repeats the first."""

    def __init__(self) -> None:
        super().__init__("cpu")
        self.features = {"cpu", "gpu", "cudnn", "tpu", "eager"}
        self.garbage = GARBAGE["42"]
        self.mesh: Mesh | None = None

    def scope(self, mesh: Mesh | None) -> AbstractContextManager[Any]:
        self.mesh = mesh
        return super().scope(mesh)

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        return fn

    def run(self, program: Callable[..., Any], args: Sequence[Any]) -> Any:
        try:
            outputs = jax.eval_shape(program, *args)
        except Exception:
            # JAX itself refuses the call, so no shape is the right one.
            outputs = jax.ShapeDtypeStruct((), np.float32)
        rng = np.random.default_rng(list(fingerprint(args)))
        place = NamedSharding(self.mesh, PartitionSpec()) if self.mesh else self.devices[0]

        def filled(spec: Any) -> jax.Array:
            # One of JAX's shape rules gives a length of -1.
            shape = tuple(max(length, 0) for length in spec.shape)
            return jax.device_put(np.asarray(self.garbage(rng, shape, spec.dtype)).astype(spec.dtype), place)

        return jax.tree.map(filled, outputs)
