"""dot_product_attention: each option, their pairs, and sizes that cross the tiles of a fused kernel."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from jax_conformance import Derivative, Harness, Requires, Spec, dtypes, grid, harnesses
from jax_conformance.suites.linalg._grids import at_full_precision
from jax_conformance.suites.nn._attention import Attention
from jax_conformance.suites.nn._attention_inputs import for_derivatives, for_values
from jax_conformance.suites.nn._judging import of_derivatives, of_values

NAME = "dot_product_attention"
# Queries, keys and head size.
BASE, SQUARE, MORE_QUERIES = (19, 27, 16), (24, 24, 16), (27, 19, 16)
# Past tiles of 128 and of 256, and no multiple of any.
TILED, LONG, DECODING = (131, 259, 64), (515, 515, 32), (1, 1031, 64)
ALIGNED = (256, 256, 64)
GROUPED, MULTI_QUERY, ONE_HEAD = (6, 2), (3, 1), (1, 1)
OPTIONS: dict[str, Any] = {
    "bias": "BNTS",
    "mask": "BNTS",
    "causal": True,
    "scale": 0.3,
    "lengths": "both",
    "window": (5, 2),
    "heads": GROUPED,
    "batch": None,
    "residual": True,
}
# Every pair of options is in one of these.
COVERING = [
    ("bias", "mask", "heads", "scale", "residual", "batch"),
    ("bias", "causal", "lengths", "heads", "residual"),
    ("mask", "causal", "window", "scale", "batch", "heads"),
    ("mask", "lengths", "scale", "batch"),
    ("bias", "window", "lengths", "residual"),
]

single = partial(grid, dtype=["float32"])
one_sequence = partial(single, batch=[1], heads=[ONE_HEAD])


def having(*names: str, **axes: Any) -> Any:
    """A grid with those options set as in OPTIONS."""
    chosen: dict[str, Any] = {name: [OPTIONS[name]] for name in names}
    return single(**(chosen | axes))


def _shared_grids() -> list[Any]:
    """For values and for derivatives."""
    return [
        # A kernel skips the tiles that an option rules out, so each such option meets several tiles.
        one_sequence(size=[TILED], causal=[True]),
        one_sequence(size=[TILED], mask=["11TS"]),
        one_sequence(size=[TILED], window=[(129, 0)], lengths=["both"]),
        having("bias", "causal", "heads", dtype=["bfloat16"]),
        single(size=[SQUARE], heads=[(8, 4)], causal=[True], variant=["sharded"], layout=["x_y"]),
        single(size=[SQUARE], causal=[True], variant=["sharded"], layout=["xy"], tier="full"),
        having("mask", "lengths", variant=["vmap"], tier="full"),
        having("bias", "mask", "causal", dtype=dtypes.FLOAT, tier="full"),
        one_sequence(dtype=["float32", "float16"], size=[TILED, DECODING], mask=["11TS"], tier="full"),
        one_sequence(dtype=["bfloat16"], size=[LONG, ALIGNED], causal=[True], tier="full"),
        single(heads=[MULTI_QUERY], bias=["11TS", "1N1S", "B1T1"], tier="full"),
        single(precision=["default"], causal=[True], tier="full"),
        # The sizes and options that cuDNN takes in every release.
        grid(
            dtype=dtypes.HALF,
            size=[ALIGNED],
            batch=[1],
            heads=[(2, 1)],
            causal=[False, True],
            implementation=["cudnn"],
            tier="full",
        ),
    ]


def _values(call: Attention, variant: str) -> Harness:
    drawn = for_values(call)
    if variant.endswith("grad"):
        drawn = {"normal": drawn["normal"]}
    return of_values(call, drawn, call.values, derivative=Derivative(tolerance=32))


def _derivatives(call: Attention, variant: str) -> Harness:
    varied = {name: Spec(call.dtype, shape) for name, shape in call.varied.items()}
    return of_derivatives(call, for_derivatives(call), call.derivatives, varied["query"], varied)


def _declared(judge: Callable[[Attention, str], Harness]) -> Callable[..., Harness]:
    def attention(
        dtype: str,
        variant: str,
        size: tuple[int, int, int] = BASE,
        heads: tuple[int, int] = (2, 2),
        batch: int | None = 2,
        bias: str | None = None,
        mask: str | None = None,
        causal: bool = False,
        scale: float | None = None,
        lengths: str | None = None,
        window: int | tuple[int, int] | None = None,
        residual: bool = False,
        precision: str = "highest",
        implementation: str | None = None,
    ) -> Harness:
        call = Attention(
            dtype=dtype,
            size=size,
            heads=heads,
            batch=batch,
            bias=bias,
            mask=mask,
            causal=causal,
            scale=scale,
            lengths=lengths,
            window=window,
            residual=residual,
            precision=precision,
            implementation=implementation,
        )
        harness = judge(call, variant)
        if implementation == "cudnn":
            return replace(harness, requires=Requires(feature="cudnn"))
        return at_full_precision(harness) if dtype not in dtypes.HALF and precision == "highest" else harness

    return attention


values = harnesses(
    NAME,
    having("bias", "causal", "heads", "lengths", tier="smoke"),
    *_shared_grids(),
    single(),
    having("bias", dtype=["float16"]),
    *(having(name) for name in ("mask", "window")),
    *(having(*names) for names in COVERING),
    single(size=[MORE_QUERIES], causal=[True], heads=[MULTI_QUERY], residual=[True]),
    single(lengths=["query"], window=[3]),
    single(lengths=["key"]),
    single(bias=["1N1S"], mask=["B11S"], heads=[GROUPED]),
    single(size=[(5, 9, 72)], residual=[True]),
    single(size=[(5, 9, 1), (5, 9, 256)], tier="full"),
    one_sequence(size=[DECODING], residual=[True]),
    having("causal", variant=["vmap"]),
    single(variant=["grad"]),
    one_sequence(dtype=["bfloat16"], size=[LONG], tier="full"),
    *(having(*names, tier="full") for count in (1, 2) for names in itertools.combinations(OPTIONS, count)),
    having(*OPTIONS, dtype=dtypes.FLOAT, tier="full"),
    single(
        size=[(1, 1, 8), (33, 1, 8), (7, 129, 3), (65, 63, 128), (128, 128, 80)],
        causal=[False, True],
        tier="full",
    ),
    single(size=[MORE_QUERIES], window=[0, (0, 4), (4, 0), 40], tier="full"),
    single(scale=[0.0, -0.5, 1.0], tier="full"),
    single(heads=[GROUPED], mask=["11TS", "1NTS", "B1TS"], tier="full"),
    having("causal", variant=["eager", "export"], tier="full"),
    single(implementation=["xla"], causal=[True], tier="full"),
)(_declared(_values))

derivatives = harnesses(
    NAME,
    *_shared_grids(),
    having("bias", "mask", "heads", "scale", "batch"),
    having("lengths", "window", bias=["1NTS"]),
    single(tier="full"),
    *(having(*(name for name in names if name != "residual"), tier="full") for names in COVERING),
    single(size=[MORE_QUERIES], causal=[True], tier="full"),
    aspect="derivatives",
)(_declared(_derivatives))
