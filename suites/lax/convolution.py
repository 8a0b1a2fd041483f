"""conv_general_dilated: one to three spatial axes, layouts, strides, dilations, padding and groups."""

import math
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Spec, dtypes, harnesses, inputs, oracle_for
from jax_conformance.harness.semantics.rules.precisions import product_model
from jax_conformance.harness.semantics.rules.windows import Pairs
from jax_conformance.suites.lax._grids import (
    BATCHED_GRADS,
    GRADS,
    Shape,
    crossed,
    crossed_gradients,
    every_variant,
    full,
    smoke,
    standard,
)
from jax_conformance.suites.lax._judging import judged_by, with_precision
from jax_conformance.suites.lax._sums import sum_families
from jax_conformance.suites.lax._windows import window_geometry

# A form is the order of axes in the input, the kernel and the result. Features come first or last.
FIRST, LAST = "NCHW_OIHW_NCHW", "NHWC_HWIO_NHWC"
SPLIT_SPATIAL = "WNCH_HOWI_CWHN"
SCRAMBLED = ("CHWN_IHWO_HWNC", SPLIT_SPATIAL)
LINE_FIRST, LINE_LAST = "NCW_OIW_NCW", "NWC_WIO_NWC"
LINES = (LINE_FIRST, LINE_LAST)
VOLUME_FIRST, VOLUME_LAST = "NCDHW_OIDHW_NCDHW", "NDHWC_DHWIO_NDHWC"
VOLUMES = (VOLUME_FIRST, VOLUME_LAST)
UNEVEN, CROPPING = ((2, 0), (1, 3)), ((-1, 2), (1, -2))
# Cropping one side and padding the other can leave the shape as it was, or leave little but padding.
ONE_AXIS_SHIFT = ((0, 0), (-5, 1))
SHIFTS = (ONE_AXIS_SHIFT, ((-1, 1), (2, -2)), ((3, -4), (0, 0)), ((-2, -1), (-1, -1)), ((4, 5), (6, 3)))
GROUPINGS: tuple[dict[str, int], ...] = (
    {},
    {"feature_groups": 2},
    {"feature_groups": 16},
    {"batch_groups": 2},
)


@harnesses(
    "conv_general_dilated",
    smoke(form=[FIRST, LAST], shape=[(33, 19)], window=[(3, 3)], features=[(17, 9)], padding=["SAME"]),
    smoke(strides=[(2, 3)], padding=[CROPPING], lhs_dilation=[None, (3, 2)], rhs_dilation=[None, (2, 3)]),
    smoke(
        feature_groups=[2], rhs_dilation=[(2, 3)], strides=[(2, 3)], padding=[UNEVEN], lhs_dilation=[(3, 2)]
    ),
    smoke(batch_groups=[2], form=[SPLIT_SPATIAL]),
    smoke(shape=[(15, 6)], window=[(1, 1)], batch=[1], features=[(8, 8)], padding=[ONE_AXIS_SHIFT]),
    smoke(form=[LINE_FIRST], shape=[(5003,)], window=[(5,)]),
    smoke(form=[VOLUME_LAST], shape=[(5, 6, 7)], window=[(2, 3, 2)]),
    smoke(dtype=["bfloat16", "complex64"]),
    standard(dtype=["int8", "int32", "uint32", *dtypes.INEXACT], form=[FIRST, LAST]),
    standard(dtype=dtypes.HALF, preferred=["float32"], features=[(4, 6), (32, 16)]),
    standard(dtype=["int8"], preferred=["int32"], features=[(4, 6), (32, 16)]),
    standard(
        precision=["default", "high", "highest"], shape=[(16, 16)], window=[(3, 3)], features=[(32, 16)]
    ),
    # These options interact.
    *(
        standard(
            strides=[None, (2, 3)],
            padding=["VALID", UNEVEN, CROPPING],
            lhs_dilation=[None, (3, 2)],
            rhs_dilation=[None, (2, 3)],
            **grouping,
        )
        for grouping in ({}, {"feature_groups": [2]}, {"batch_groups": [2], "form": [FIRST]})
    ),
    standard(padding=["SAME", "SAME_LOWER"], strides=[None, (2, 3)], rhs_dilation=[None, (2, 3)]),
    standard(
        form=[FIRST, LAST],
        shape=[(15, 6)],
        window=[(1, 1), (3, 2)],
        batch=[1],
        features=[(8, 8)],
        padding=SHIFTS,
    ),
    standard(form=SCRAMBLED, strides=[(2, 3)], padding=[UNEVEN], feature_groups=[1, 2]),
    # Depthwise, with and without a channel multiplier.
    standard(form=[FIRST, LAST], features=[(4, 4), (4, 12)], feature_groups=[4], padding=["SAME"]),
    standard(batch=[6], batch_groups=[3, 6]),
    standard(form=[FIRST, LAST], features=[(35, 35), (35, 70)], feature_groups=[35], window=[(3, 3)]),
    *crossed(
        [{"shape": (17, 19), "features": (16, 32), "window": (3, 3), **grouping} for grouping in GROUPINGS],
        dtype=["bfloat16", "float32", "float64"],
        form=[FIRST, LAST],
        strides=[None, (2, 3)],
        padding=["VALID", UNEVEN],
        lhs_dilation=[None, (3, 2)],
        rhs_dilation=[None, (2, 3)],
    ),
    # Every option on every axis of a volume.
    standard(
        form=VOLUMES,
        shape=[(5, 6, 7)],
        window=[(2, 3, 2)],
        strides=[(2, 3, 2)],
        padding=[((3, 1), (0, 2), (2, 1))],
        lhs_dilation=[None, (3, 2, 2)],
        rhs_dilation=[None, (2, 2, 3)],
    ),
    standard(window=[(1, 1), (9, 10), (10, 11)]),
    standard(batch=[0, 1, 257]),
    standard(
        dtype=["float32", "float64"],
        shape=[(33, 19)],
        window=[(3, 3)],
        features=[(65, 9)],
        strides=[(2, 2)],
    ),
    standard(form=[FIRST, LAST], features=[(1, 1), (3, 64), (129, 65)], window=[(1, 1), (3, 3)]),
    standard(shape=[(65, 130)], window=[(3, 3), (7, 7)], batch=[1], features=[(1, 2)], padding=["SAME"]),
    standard(form=LINES, shape=[(130,), (5003,)], window=[(1,), (5,)], batch=[1], features=[(2, 3)]),
    standard(form=LINES, shape=[(300,)], window=[(129,)], batch=[1], features=[(2, 3)]),
    standard(form=[LINE_FIRST], shape=[(66001,)], window=[(3,)], batch=[1], features=[(1, 1)]),
    standard(
        form=LINES,
        shape=[(17,)],
        window=[(3,)],
        strides=[(2,)],
        padding=[((-2, 3),)],
        lhs_dilation=[None, (3,)],
        rhs_dilation=[(2,)],
    ),
    standard(form=VOLUMES, shape=[(5, 6, 7)], window=[(2, 3, 2)], feature_groups=[1, 2]),
    standard(
        form=VOLUMES,
        shape=[(5, 6, 7)],
        window=[(2, 3, 2)],
        strides=[(2, 1, 3)],
        padding=[((1, 0), (-1, 2), (2, 2))],
        lhs_dilation=[None, (1, 2, 3)],
        rhs_dilation=[(3, 1, 2)],
    ),
    *every_variant(
        ["y", "_y", "__y", "___y", "_xy"], shape=[(8, 12)], batch=[4], features=[(4, 8)], padding=["SAME"]
    ),
    standard(
        variant=["sharded"],
        layout=["_y", "__y"],
        shape=[(8, 12)],
        strides=[(2, 3)],
        padding=[UNEVEN, CROPPING],
        lhs_dilation=[None, (3, 2)],
    ),
    standard(variant=["export"], vmap_only=[0, 1]),
    standard(variant=["eager_grad"]),
    standard(variant=["vmap"], vmap_only=[0, 1], feature_groups=[1, 2]),
    standard(variant=["vmap"], vmap_only=[0, 1], batch_groups=[2]),
    standard(
        variant=["grad"],
        strides=[(2, 3)],
        padding=[CROPPING],
        lhs_dilation=[None, (3, 2)],
        rhs_dilation=[(2, 3)],
        feature_groups=[1, 2],
    ),
    standard(variant=["grad"], batch_groups=[2], dtype=["float32", "complex64"]),
    *crossed_gradients(
        ["y", "_xy"],
        alone=[0, 1],
        more_layouts=["_y", "__y", "___y", "x__y", "y_x"],
        shape=[(8, 12)],
        batch=[4],
        features=[(4, 8)],
        padding=["SAME"],
    ),
    *crossed_gradients(
        [],
        alone=[0, 1],
        more_layouts=["x", "_y", "__y", "___x"],
        shape=[(8, 12)],
        strides=[(2, 3)],
        padding=[UNEVEN],
        rhs_dilation=[(2, 1)],
        feature_groups=[2],
    ),
    standard(variant=["vmap_grad"], vmap_only=[0], feature_groups=[2], strides=[(2, 3)], padding=[UNEVEN]),
    full(variant=BATCHED_GRADS, vmap_only=[None, 0, 1], batch_groups=[2]),
    full(
        dtype=["int32", "bfloat16"],
        form=[FIRST, LAST],
        strides=[None, (2, 3)],
        padding=[UNEVEN, CROPPING],
        lhs_dilation=[None, (3, 2)],
        rhs_dilation=[None, (2, 3)],
        feature_groups=[1, 2],
    ),
)
def conv_general_dilated(
    dtype: str,
    variant: str,
    form: str = LAST,
    shape: Shape = (9, 10),
    window: Shape = (3, 2),
    batch: int = 2,
    features: tuple[int, int] = (4, 6),
    strides: Shape | None = None,
    padding: str | Pairs = "VALID",
    lhs_dilation: Shape | None = None,
    rhs_dilation: Shape | None = None,
    feature_groups: int = 1,
    batch_groups: int = 1,
    precision: str = "highest",
    preferred: str | None = None,
) -> Harness:
    geometry = window_geometry(shape, window, strides, padding, lhs_dilation, rhs_dilation)
    lhs_form, rhs_form, out_form = form.split("_")
    spatial = "DHW"[-len(shape) :]
    image_axes, kernel_axes = f"NC{spatial}", f"OI{spatial}"
    depth, result = features[0] // feature_groups, preferred or dtype
    model = product_model((dtype, dtype), **with_precision(precision, preferred))
    # A dilated kernel may be filled out with zeros, which a non-finite input would turn into NaN.
    chosen = sum_families(model, depth * math.prod(window), variant, finite=bool(rhs_dilation))

    def operands(family: inputs.Family, rng: Generator) -> tuple[np.ndarray, ...]:
        image = family(rng, (batch, features[0], *shape), dtype)
        kernel = family(rng, (features[1], depth, *window), dtype)
        # Whether padding is multiplied or skipped is open, and only a finite kernel hides that.
        kernel = np.where(np.isfinite(kernel), kernel, np.ones_like(kernel))
        return image.transpose(_places(lhs_form, image_axes)), kernel.transpose(
            _places(rhs_form, kernel_axes)
        )

    options: dict[str, Any] = {
        "window_strides": geometry.strides,
        "lhs_dilation": lhs_dilation,
        "rhs_dilation": rhs_dilation,
        "feature_group_count": feature_groups,
        "batch_group_count": batch_groups,
        **with_precision(precision, preferred),
    }
    numbers = lax.ConvDimensionNumbers(
        _places(image_axes, lhs_form), _places(kernel_axes, rhs_form), _places(image_axes, out_form)
    )
    return judged_by(
        oracle_for(
            "conv_general_dilated",
            dtype,
            dtype,
            padding=geometry.padding,
            dimension_numbers=numbers,
            **options,
        ),
        partial(
            lax.conv_general_dilated,
            # JAX takes no name for the padding of a dilated input.
            padding=geometry.padding if lhs_dilation else padding,
            dimension_numbers=(lhs_form, rhs_form, out_form),
            **options,
        ),
        {f.name: partial(operands, f) for f in chosen if f.fits(dtype)},
        returns=Spec(result),
        # A kernel's gradient may be added up in any order.
        deterministic=variant not in GRADS,
    )


def _places(axes: str, among: str) -> Shape:
    return tuple(among.index(axis) for axis in axes)
