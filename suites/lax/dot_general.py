"""dot_general: dimension numbers, sizes, types, precisions and algorithms."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Spec, dtypes, families, harnesses, inputs, oracle_for
from jax_conformance.harness.semantics.rules.precisions import product_model
from jax_conformance.suites.lax._grids import crossed_gradients, every_variant, full, smoke, standard
from jax_conformance.suites.lax._judging import judged_by, with_precision
from jax_conformance.suites.lax._sums import sum_families

# A form names the axes of both operands. a and b are batch axes, j, k and l are contracted, and the rest
# are free. The dimension numbers list the shared axes alphabetically, wherever they stand.
BATCH, CONTRACTED = "ab", "jkl"
MINOR_SIZES = {"a": 2, "j": 3, "l": 2, "p": 2, "q": 3}
TRANSPOSES = ("mk_kn", "km_kn", "mk_nk", "km_nk")
VECTORS = ("k_k", "mk_k", "km_k", "k_kn", "k_nk")
OTHER_FORMS = (
    *("m_n", "_mn", "_", "b_b", "bk_bk", "bm_nb", "bmk_bk", "bmk_bkn", "mkb_nbk", "kbm_knb", "bamk_abkn"),
    *("mjk_kjn", "kmj_njk", "pmk_qkn", "mkp_nqk", "jbplmak_qkanljb"),
)
# (m, k, n)
SIZES = (
    *((1, 1, 1), (2, 3, 1), (1, 64, 33), (16, 16, 16), (17, 31, 33), (128, 128, 128), (129, 257, 65)),
    *((3, 5003, 5), (4099, 3, 5), (5, 3, 4099)),
)
SLOW_SIZE = (260, 1030, 130)
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
ALGORITHMS = (
    *("F16_F16_F16", "F16_F16_F32", "BF16_BF16_BF16", "BF16_BF16_F32"),
    *("BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9"),
    *("TF32_TF32_F32", "TF32_TF32_F32_X3", "F32_F32_F32"),
)


def dimension_numbers(form: str) -> Any:
    sides = form.split("_")
    return tuple(
        tuple(tuple(side.index(axis) for axis in shared if axis in side) for side in sides)
        for shared in (CONTRACTED, BATCH)
    )


@harnesses(
    "dot_general",
    smoke(size=[(129, 257, 65), (3, 5003, 5)], precision=["highest", "default"]),
    smoke(form=["kbm_knb", "jbplmak_qkanljb", "mk_k"]),
    smoke(dtype=["int32", "float16", "float64", "complex64"], size=[(17, 31, 33)]),
    smoke(dtype=["bfloat16"], preferred=["float32"], size=[(17, 200, 33)]),
    smoke(dtype=["int8"], preferred=["int32"], size=[(17, 200, 33)]),
    standard(dtype=dtypes.ALL),
    standard(form=TRANSPOSES + VECTORS + OTHER_FORMS, dtype=["float32", "int32"]),
    standard(form=["kbm_knb", "km_nk", "k_k", "mjk_kjn"], dtype=["bfloat16", "complex64"]),
    standard(size=[(0, 3, 4), (3, 0, 4), (3, 4, 0), *SIZES, SLOW_SIZE], precision=["highest", "default"]),
    standard(form=TRANSPOSES + VECTORS, size=[(67, 1031, 35)], precision=["highest", "default"]),
    standard(form=["k_k", "mk_k"], size=[(3, 66001, 1)]),
    standard(form=["bmk_bkn"], batch=[1, 257, 4099], size=[(2, 3, 4)]),
    standard(dtype=["int8", "int32", *dtypes.INEXACT], size=[(65, 129, 33)], precision=["default"]),
    standard(dtype=["float32", "complex64"], size=[(65, 129, 33)], precision=["high", "highest"]),
    standard(
        dtype=["int32", "int64", *dtypes.HALF, "float64", *dtypes.COMPLEX],
        form=["km_nk", "bmk_bkn", "mk_k"],
        size=[(35, 259, 67)],
    ),
    standard(
        dtype=[*dtypes.HALF, *FLOAT8], preferred=["float32"], size=[(5, 7, 6), (64, 256, 32), (3, 5003, 5)]
    ),
    standard(
        dtype=FLOAT8, preferred=["float32"], size=[(64, 256, 32), (16, 4096, 16)], precision=["default"]
    ),
    standard(
        dtype=dtypes.HALF, preferred=["float32"], form=[*VECTORS, "m_n", "kbm_knb"], precision=["default"]
    ),
    standard(dtype=["int8", "uint8", "int16"], preferred=["int32"], size=[(5, 7, 6), (64, 256, 32)]),
    standard(dtype=["int8"], preferred=["int16", "int64", "float32"]),
    standard(dtype=["int32"], preferred=["int64"]),
    standard(preferred=["float64"]),
    standard(dtype=["complex64"], preferred=["complex128"]),
    standard(dtype=["int8", *dtypes.HALF], rhs=["float32"], preferred=["float32"]),
    standard(dtype=["float8_e4m3fn"], rhs=["float8_e5m2", "bfloat16"], preferred=["float32"]),
    standard(dtype=["uint8"], rhs=["int8"], preferred=["int32"]),
    *every_variant(size=[(8, 12, 16)]),
    *every_variant(["y", "_y", "__y", "x_y"], form=["bmk_bkn"], batch=[4], size=[(8, 12, 16)]),
    standard(variant=["eager_grad"]),
    *crossed_gradients(["xy"], alone=[0, 1], size=[(8, 12, 16)]),
    *crossed_gradients(
        [],
        alone=[0, 1],
        more_layouts=["y", "_y", "__y", "x_y"],
        form=["bmk_bkn"],
        batch=[4],
        size=[(8, 12, 16)],
    ),
    standard(form=["mk_kn", "kbm_knb"], variant=["vmap"], vmap_only=[0, 1]),
    standard(form=["mjk_kjn", "k_k", "jbplmak_qkanljb"], dtype=["float32", "complex64"], variant=["grad"]),
    full(dtype=["int8", *dtypes.INEXACT], size=SIZES, precision=["default"]),
)
def dot_general(
    dtype: str,
    variant: str,
    form: str = "mk_kn",
    size: tuple[int, int, int] = (5, 7, 6),
    batch: int = 3,
    precision: str = "highest",
    preferred: str | None = None,
    rhs: str | None = None,
) -> Harness:
    sizes = {**MINOR_SIZES, "b": batch, **dict(zip("mkn", size, strict=True))}
    left, right = (tuple(sizes[axis] for axis in side) for side in form.split("_"))
    terms = math.prod(sizes[axis] for axis in CONTRACTED if axis in form)
    result, types = preferred or dtype, (dtype, rhs or dtype)
    model = product_model(types, **with_precision(precision, preferred))
    params = {"dimension_numbers": dimension_numbers(form), **with_precision(precision, preferred)}

    def operands(family: inputs.Family, rng: Generator) -> tuple[np.ndarray, ...]:
        return family(rng, left, types[0]), family(rng, right, types[1])

    fitting = [f for f in sum_families(model, terms, variant) if all(f.fits(each) for each in types)]
    return judged_by(
        oracle_for("dot_general", *types, **params),
        partial(lax.dot_general, **params),
        {family.name: partial(operands, family) for family in fitting},
        returns=Spec(result),
    )


def _matmul(fn: Callable[..., Any], precision: str, variant: str) -> Harness:
    """A float32 product of operands that every 16-bit type has the range for."""
    (m, k, n), types, params = (32, 64, 48), ("float32", "float32"), with_precision(precision)
    fitting = sum_families(product_model(types, **params), k, variant)
    moderate = [f for f in fitting if f.name in ("whole", "whole_positive", "sparse")]
    return judged_by(
        oracle_for("dot_general", *types, dimension_numbers=dimension_numbers("mk_kn"), **params),
        fn,
        families((m, k), "float32", moderate or [inputs.normal], others=[(k, n)]),
    )


@harnesses(
    "dot_general",
    smoke(algorithm=["F32_F32_F32"]),
    standard(algorithm=ALGORITHMS),
    standard(algorithm=["F32_F32_F32"], variant=["vmap", "grad"]),
    aspect="algorithm",
)
def with_algorithm(algorithm: str, variant: str) -> Harness:
    return _matmul(partial(lax.dot, precision=algorithm), algorithm, variant)


@harnesses("dot_general", standard(variant=["jit", "eager", "grad"]), aspect="configured")
def with_configured_precision(variant: str) -> Harness:
    """`jax.default_matmul_precision` binds a product that names no precision of its own."""
    harness = _matmul(lax.dot, "highest", variant)
    return replace(harness, context=lambda backend: jax.default_matmul_precision("highest"))
