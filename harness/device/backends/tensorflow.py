"""Functions converted by jax2tf, and run in TensorFlow's eager, graph and compiled modes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from jax_conformance.harness.device.backends.hosted import Hosted
from jax_conformance.harness.device.survey import is_exportable


class ModesDisagree(RuntimeError):
    """All modes give one StableHLO module to one compiler, so nothing leaves them room to differ."""


class TensorFlow(Hosted):
    def __init__(self) -> None:
        super().__init__("tf", "CPU; eager, graph and compiled")
        tf.config.set_visible_devices([], "GPU")

    def supports_primitive(self, primitive: str, dtype: str) -> bool:
        return is_exportable(primitive)

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        # An eager call converts anew each time, and `jit` spares it another trace.
        converted = jax2tf.convert(jax.jit(fn))
        modes = {"eager": converted}
        for name, compiled in (("graph", False), ("compiled", True)):
            function = tf.function(converted, autograph=False, jit_compile=compiled)
            modes[name] = function.get_concrete_function(*map(tf.constant, args))

        def program(*args: np.ndarray) -> Any:
            tensors = list(map(tf.constant, args))
            outputs = {name: _on_host(mode(*tensors)) for name, mode in modes.items()}
            expected = _bits(outputs["compiled"])
            differing = [name for name, each in outputs.items() if _bits(each) != expected]
            # A stateful generator differs from itself too. Whether that is allowed is the case's to say.
            if differing and _bits(_on_host(modes["compiled"](*tensors))) == expected:
                raise ModesDisagree(f"{differing[0]} mode gave other bits than compiled mode")
            return outputs["compiled"]

        return program


def _on_host(tensors: Any) -> Any:
    return jax.tree.map(lambda tensor: np.asarray(tensor.numpy()), tensors)


def _bits(outputs: Any) -> list[bytes]:
    return [leaf.tobytes() for leaf in jax.tree.leaves(outputs)]
