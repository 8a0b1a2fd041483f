"""JAX programs converted by jax2onnx, and run by ONNX Runtime on the CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnxruntime
from jax2onnx import to_onnx

from jax_conformance import Hosted


class Onnx(Hosted):
    def __init__(self) -> None:
        super().__init__("onnx", "ONNX Runtime, CPU")
        self.options = onnxruntime.SessionOptions()
        # The workers already fill the cores.
        self.options.intra_op_num_threads = 1
        self.options.log_severity_level = 4
        # The first conversion loads every plugin of jax2onnx, and no case should pay for that.
        to_onnx(lambda x: x, [np.zeros(1, "float32")])

    def supports_dtype(self, dtype: str) -> bool:
        # ONNX Runtime has no complex tensors, and its Python API takes only NumPy's own dtypes.
        return dtype.startswith(("bool", "int", "uint", "float")) and np.dtype(dtype).isbuiltin == 1

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        outputs, structure = jax.tree.flatten(jax.eval_shape(fn, *args))
        # This makes every float a double, so it is no match for JAX's x64 mode.
        has_doubles = any(each.dtype == "float64" for each in (*args, *outputs))
        names = [f"arg{position}" for position in range(len(args))]
        # jax2onnx patches jax.numpy while it traces, so a trace from either side is wrong for the other.
        jax.clear_caches()
        try:
            model = to_onnx(fn, args, enable_double_precision=has_doubles, input_names=names)
        finally:
            jax.clear_caches()
        session = onnxruntime.InferenceSession(model.SerializeToString(), self.options)
        read = {each.name for each in session.get_inputs()}

        def program(*arrays: np.ndarray) -> Any:
            feed = {name: array for name, array in zip(names, arrays, strict=True) if name in read}
            return jax.tree.unflatten(structure, session.run(None, feed))

        return program
