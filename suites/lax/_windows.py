"""The geometry of a window whose padding may be given by name, as pooling and convolution allow."""

from dataclasses import replace
from typing import Any

from jax_conformance.harness.semantics.rules.windows import Pairs, Window
from jax_conformance.suites.lax._grids import Shape


def window_geometry(
    lengths: Shape,
    window: Shape,
    strides: Shape | None,
    padding: str | Pairs,
    base_dilation: Shape | None = None,
    dilation: Shape | None = None,
) -> Window:
    """SAME keeps ceil(length / stride) positions; an odd cell goes last, or first under SAME_LOWER."""
    geometry = Window.of(window, strides, (), base_dilation, dilation)
    if not isinstance(padding, str):
        return replace(geometry, padding=padding)
    totals = [
        0 if padding == "VALID" else max((length - 1) // stride * stride + span - length, 0)
        for length, stride, span in zip(lengths, geometry.strides, geometry.spans, strict=True)
    ]
    lows = [(total + 1) // 2 if padding == "SAME_LOWER" else total // 2 for total in totals]
    return replace(
        geometry, padding=tuple((low, total - low) for low, total in zip(lows, totals, strict=True))
    )


def undilated_params(geometry: Window) -> dict[str, Any]:
    return {
        "window_dimensions": geometry.shape,
        "window_strides": geometry.strides,
        "padding": geometry.padding,
    }


def window_params(geometry: Window) -> dict[str, Any]:
    return undilated_params(geometry) | {
        "base_dilation": geometry.base_dilation,
        "window_dilation": geometry.dilation,
    }
