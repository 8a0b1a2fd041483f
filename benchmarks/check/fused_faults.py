"""Faults of fused kernels: every equation is right alone, and one goes wrong beside its neighbour.

Usage: python benchmarks/check/fused_faults.py prints the size of each fault, and exits 1 if one is out of its
range. The size is the root mean square of the change in the program's output, over that of the output.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from defects import (
    Defect,
    LeakyActivation,
    LostOutput,
    LostTerms,
    RepeatedEpilogue,
    Scaled,
    ShiftedEpilogue,
    SkippedEpilogue,
    StaleOperand,
    StaleOutput,
    SteepActivation,
)
from faulty_fusion import FaultyFusion
from fused_layers import (
    BF16,
    F8,
    F32,
    Inputs,
    Program,
    attention_scores,
    conv_relu,
    dense_gelu,
    gated_mlp,
    layer_scale,
    long_attention,
    mlp_gradient,
    norm_projection,
    relu_mlp,
    residual_norm,
)

from jax_conformance import Backend

SIZES = {F32: (0.001, 0.002), BF16: (0.05, 0.08), F8: (0.05, 0.08)}


@dataclass(frozen=True)
class Fault:
    layer: Callable[[Inputs, int, int, int], Program]
    dtype: str
    # Rows, contracted width and columns.
    shape: tuple[int, int, int]
    # The jaxpr name of what `primitive` is fused with. A wrong epilogue first shows in its result.
    neighbour: str
    defect: Defect
    primitive: str = "dot_general"

    @property
    def name(self) -> str:
        return f"{self.layer.__name__}-{self.dtype}-{self.shape[1]}-{type(self.defect).__name__}"

    def program(self, seed: int = 0) -> Program:
        return self.layer(Inputs(self.dtype, seed), *self.shape)

    def backend(self) -> Backend:
        return FaultyFusion(self.primitive, self.neighbour, self.defect)

    def size(self, seed: int = 0) -> float:
        backend = self.backend()
        fn, args = self.program(seed)
        right, wrong = (np.asarray(run(*args), float) for run in (jax.jit(fn), backend.compile(fn, args)))
        return float(np.linalg.norm(wrong - right) / np.linalg.norm(right))


_convolution = partial(Fault, conv_relu, primitive="conv_general_dilated")
_reduction = partial(Fault, norm_projection, primitive="reduce_sum")

# The numbers of each defect are chosen to bring its size into range.
_FAULTS = (
    Fault(dense_gelu, F32, (32, 512, 256), "add", Scaled(1.0012)),
    Fault(gated_mlp, F32, (16, 4096, 128), "logistic", Scaled(1.0012)),
    Fault(residual_norm, F32, (8, 16384, 128), "add", Scaled(1.0027)),
    Fault(mlp_gradient, F32, (16, 2048, 64), "add_any", Scaled(1.0024)),
    _reduction(F32, (16, 8192, 64), "square", Scaled(1.0026)),
    Fault(dense_gelu, F32, (64, 16384, 128), "add", LostTerms(4, 8, 8)),
    Fault(attention_scores, F32, (64, 1024, 256), "mul", LostTerms(2, 4, 5)),
    Fault(layer_scale, F32, (32, 2048, 256), "mul", LostOutput(4, 8)),
    _convolution(F32, (64, 4608, 128), "add", LostTerms(2, 4, 10)),
    _reduction(F32, (32, 4096, 64), "square", LostTerms(1, 8, 18)),
    Fault(residual_norm, F32, (32, 8192, 256), "add", StaleOperand(4, 4, 8)),
    Fault(long_attention, F32, (32, 16384, 64), "div", StaleOperand(1, 8, 8)),
    Fault(layer_scale, F32, (64, 512, 256), "mul", StaleOutput(4, 8)),
    Fault(relu_mlp, F32, (64, 4096, 256), "max", StaleOperand(2, 4, 8)),
    Fault(dense_gelu, F32, (64, 8192, 256), "add", SkippedEpilogue(1, 6)),
    Fault(layer_scale, F32, (16, 4096, 128), "mul", ShiftedEpilogue(16, 6)),
    Fault(relu_mlp, F32, (8, 16384, 128), "max", LeakyActivation(0.0013)),
    Fault(gated_mlp, F32, (32, 1024, 256), "logistic", SteepActivation(1.004)),
    Fault(dense_gelu, BF16, (16, 16384, 128), "add", Scaled(1.057)),
    Fault(attention_scores, BF16, (32, 512, 128), "mul", Scaled(1.042)),
    Fault(long_attention, BF16, (8, 8192, 64), "div", Scaled(1.057)),
    _convolution(BF16, (36, 2304, 64), "add", Scaled(1.057)),
    Fault(gated_mlp, BF16, (16, 8192, 128), "logistic", LostTerms(16, 128, 19)),
    Fault(mlp_gradient, BF16, (32, 4096, 64), "add_any", LostTerms(32, 64, 40)),
    Fault(residual_norm, BF16, (64, 1024, 256), "add", LostOutput(8, 16)),
    _reduction(BF16, (16, 16384, 64), "square", LostTerms(1, 8, 2360)),
    Fault(dense_gelu, BF16, (64, 2048, 256), "add", StaleOutput(4, 5)),
    Fault(residual_norm, BF16, (16, 16384, 128), "add", StaleOperand(16, 64, 96)),
    Fault(attention_scores, BF16, (32, 4096, 128), "mul", StaleOperand(16, 64, 32)),
    _convolution(BF16, (64, 9216, 64), "add", StaleOperand(32, 32, 8)),
    Fault(dense_gelu, BF16, (32, 4096, 256), "add", RepeatedEpilogue(32, 48)),
    _convolution(BF16, (16, 576, 128), "add", ShiftedEpilogue(16, 25)),
    Fault(relu_mlp, BF16, (16, 8192, 128), "max", LeakyActivation(0.057)),
    Fault(gated_mlp, BF16, (8, 2048, 256), "logistic", SteepActivation(1.18)),
    Fault(dense_gelu, F8, (32, 1024, 128), "mul", Scaled(1.057)),
    Fault(residual_norm, F8, (8, 16384, 64), "mul", Scaled(1.13)),
    _convolution(F8, (16, 4608, 64), "mul", Scaled(1.057)),
    Fault(attention_scores, F8, (16, 2048, 128), "mul", Scaled(1.049)),
    Fault(dense_gelu, F8, (16, 8192, 128), "mul", LostTerms(16, 128, 28)),
    Fault(residual_norm, F8, (32, 16384, 128), "mul", LostTerms(32, 64, 192)),
    Fault(relu_mlp, F8, (64, 512, 256), "mul", LostOutput(8, 8)),
    _convolution(F8, (36, 1152, 64), "mul", LostTerms(16, 32, 2)),
    Fault(gated_mlp, F8, (32, 4096, 128), "mul", StaleOperand(16, 32, 33)),
    Fault(attention_scores, F8, (64, 512, 256), "mul", StaleOutput(4, 23)),
    Fault(residual_norm, F8, (32, 8192, 256), "mul", StaleOutput(4, 8)),
    Fault(dense_gelu, F8, (16, 16384, 256), "mul", ShiftedEpilogue(16, 16)),
    Fault(relu_mlp, F8, (32, 2048, 128), "mul", ShiftedEpilogue(32, 8)),
    Fault(residual_norm, F8, (8, 512, 256), "mul", ShiftedEpilogue(8, 22)),
)
FAULTS: dict[str, Fault] = {fault.name: fault for fault in _FAULTS}


def main() -> int:
    out_of_range = 0
    for name, fault in FAULTS.items():
        size, (least, most) = fault.size(), SIZES[fault.dtype]
        is_in_range = least <= size <= most
        out_of_range += not is_in_range
        print(f"{name}: {size:.3%}{'' if is_in_range else ', out of range'}", flush=True)
    return int(bool(out_of_range))


if __name__ == "__main__":
    sys.exit(main())
