"""Kernels that ship with JAX and Tokamax, each with a reference in plain JAX. Pallas is interpreted.

All of them run on JAX 0.11.2 with Tokamax 0.0.18. The interpreters cannot run `ragged_paged_attention`.
"""

from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import tpu as pltpu

OPS = "jax.experimental.pallas.ops."
SCALE, EPSILON = 0.125, 1e-5
LENGTHS, PAGES = np.int32([100, 37]), np.int32([[5, 2, 7, 0], [3, 6, 1, 4]])
GROUPS = np.int32([100, 0, 156])
LABELS = np.random.default_rng(1).integers(256, size=64, dtype=np.int32)


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)


def interpreted(fn, mode=lambda: pltpu.force_tpu_interpret_mode(True)):
    """For a kernel with no `interpret` option. Its backward pass is traced later, and needs the mode too."""
    kernel = jax.custom_vjp(mode()(fn))
    kernel.defvjp(mode()(partial(jax.vjp, fn)), mode()(lambda pull_back, g: pull_back(g)))
    return kernel


def attention(q, k, v, visible=True, scale=SCALE, xp=jnp):
    """The axes are batch, position, head and feature."""
    k, v = (xp.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = xp.where(visible, xp.einsum("bqhd,bkhd->bhqk", q, k) * scale, -np.inf)
    return xp.einsum("bhqk,bkhd->bqhd", softmax(scores, xp), v)


def softmax(x, xp=jnp):
    terms = xp.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def causal(q, k, v):
    return attention(q, k, v, np.tri(q.shape[1], dtype=bool))


def heads_first(q, k, v):
    return causal(*(x.swapaxes(1, 2) for x in (q, k, v))).swapaxes(1, 2)


def decoding(q, k, v, scale=SCALE, xp=jnp):
    return attention(q[:, None], k, v, np.arange(k.shape[1]) < LENGTHS[:, None, None, None], scale, xp)[:, 0]


def paged(q, k, v, xp=jnp):
    k, v = (xp.moveaxis(x[:, PAGES], 0, 3).reshape(len(q), -1, len(x), x.shape[-1]) for x in (k, v))
    return decoding(q, k, v, 1.0, xp)


def norm(x, weight, bias, centred=True):
    x = x - x.mean(-1, keepdims=True) if centred else x
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weight + bias


def grouped(x, weights):
    parts = jnp.split(x, np.cumsum(GROUPS)[:-1])
    return jnp.concatenate([part @ each for part, each in zip(parts, weights, strict=True)])


def cross_entropy(x, weights, xp=jnp):
    logits = x @ weights
    logits = logits - logits.max(-1, keepdims=True)
    return (xp.log(xp.exp(logits).sum(-1)) - logits[np.arange(len(x)), LABELS]).mean()


def gpu_attention(dtype):
    mha = import_module(OPS + "gpu.attention").mha
    kernel = partial(mha, segment_ids=None, sm_scale=SCALE, causal=True, interpret=True)
    return kernel, normal(dtype, *[(1, 256, 1, 32)] * 3), causal


def gpu_decode_attention(dtype):
    gqa = import_module(OPS + "gpu.decode_attention").gqa
    kernel = partial(gqa, kv_seq_len=LENGTHS, sm_scale=SCALE, block_k=32, k_splits=2, interpret=True)
    return kernel, normal(dtype, (2, 4, 32), *[(2, 128, 2, 32)] * 2), decoding


def gpu_paged_attention(dtype):
    fn = import_module(OPS + "gpu.paged_attention").paged_attention
    options = {"pages_per_compute_block": 1, "k_splits": 2, "interpret": True}
    kernel = partial(fn, block_tables=PAGES, lengths=LENGTHS, **options)
    return kernel, normal(dtype, (2, 4, 32), *[(2, 8, 32, 32)] * 2), paged


def gpu_norm(name, dtype):
    kernel = partial(getattr(import_module(f"{OPS}gpu.{name}"), name), eps=EPSILON, interpret=True)
    return kernel, normal(dtype, (2, 16, 192), 192, 192), partial(norm, centred=name == "layer_norm")


def gpu_softmax(dtype):
    kernel = partial(import_module(OPS + "gpu.softmax").softmax, interpret=True)
    return kernel, normal(dtype, (16, 200)), softmax


def tpu_flash_attention(dtype):
    fn = import_module(OPS + "tpu.flash_attention").flash_attention
    kernel = interpreted(partial(fn, causal=True, sm_scale=SCALE))
    return kernel, normal(dtype, *[(1, 1, 256, 32)] * 3), heads_first


def tpu_splash_attention(dtype):
    splash = import_module(OPS + "tpu.splash_attention")
    mask = splash.MultiHeadMask([splash.CausalMask((256, 256))])
    fn = jax.vmap(splash.make_splash_mha_single_device(mask, interpret=True))
    return lambda q, k, v: fn(q * SCALE, k, v), normal(dtype, *[(1, 1, 256, 32)] * 3), heads_first


def tpu_paged_attention(dtype):
    fn = import_module(OPS + "tpu.paged_attention").paged_attention
    kernel = partial(fn, lengths=LENGTHS, page_indices=PAGES, pages_per_compute_block=2)
    return pltpu.force_tpu_interpret_mode()(kernel), normal(dtype, (2, 2, 128), *[(1, 8, 32, 128)] * 2), paged


def tpu_matmul(dtype):
    kernel = partial(import_module(OPS + "tpu.matmul").matmul, block_shape=(128, 128), block_k=128)
    return pltpu.force_tpu_interpret_mode(True)(kernel), normal(dtype, (128, 256), (256, 128)), jnp.matmul


def tpu_gmm(dtype):
    gmm = import_module(OPS + "tpu.megablox").gmm
    kernel = partial(gmm, group_sizes=GROUPS, preferred_element_type=dtype, interpret=True)
    return kernel, normal(dtype, (256, 128), (3, 128, 128)), grouped


@contextmanager
def tokamax_on_a_tpu():
    device = jax.sharding.AbstractDevice("TPU v6 lite", 1, "tpu")
    with (
        import_module("tokamax").config.cross_compile(True),
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device)),
        pltpu.force_tpu_interpret_mode(True),
    ):
        yield


def tokamax(name, implementation, **options):
    fn = partial(getattr(import_module("tokamax"), name), implementation=implementation, **options)
    return interpreted(fn, tokamax_on_a_tpu) if implementation == "mosaic" else fn


def tokamax_attention(implementation, dtype):
    kernel = tokamax("dot_product_attention", implementation, scale=SCALE, is_causal=True)
    return kernel, normal(dtype, *[(1, 256, 1, 32)] * 3), causal


def tokamax_norm(centred, dtype):
    kernel = tokamax("layer_norm", "xla", epsilon=EPSILON, subtract_mean=centred)
    return kernel, normal(dtype, (2, 16, 192), 192, 192), partial(norm, centred=centred)


def tokamax_gated_linear_unit(dtype):
    kernel = tokamax("gated_linear_unit", "xla", activation=jax.nn.swish)
    return (
        kernel,
        normal(dtype, (32, 64), (64, 2, 48)),
        lambda x, w: jax.nn.swish(x @ w[:, 0]) * (x @ w[:, 1]),
    )


def tokamax_ragged_dot(dtype):
    kernel = tokamax("ragged_dot", "xla", group_sizes=jnp.asarray(GROUPS))
    return kernel, normal(dtype, (256, 128), (3, 128, 128)), grouped


def tokamax_cross_entropy(implementation, dtype):
    fn = tokamax("linear_softmax_cross_entropy_loss", implementation, reduction="mean")
    return lambda x, w: fn(x, jnp.asarray(LABELS), w), normal(dtype, (64, 32), (32, 256)), cross_entropy


def is_far_worse(kernel, reference, inputs, truth):
    """Whether its error is over 3 times that of the reference in the same dtype."""
    exact = [truth(*map(np.float64, args), xp=np) for args in inputs]
    own, usual = (np.float64([jax.jit(fn)(*args) for args in inputs]) - exact for fn in (kernel, reference))
    return bool(np.linalg.norm(own) > 3 * np.linalg.norm(usual))


def narrows_its_pages():
    """It rounds float32 keys and values to bfloat16."""
    kernel, args, reference = tpu_paged_attention(np.float32)
    return is_far_worse(kernel, reference, [args], paged)


def subtracts_rounded_totals():
    """It rounds the batch's totals of log-sum-exps and of target logits to bfloat16, and then subtracts."""
    kernel, (x, weights), reference = tokamax_cross_entropy("chunked_xla", jnp.bfloat16)
    inputs = [(x - shift, weights - shift) for shift in np.arange(8, 24).astype(x.dtype)]
    return is_far_worse(kernel, reference, inputs, cross_entropy)


BUILDERS = {
    "gpu_attention": gpu_attention,
    "gpu_decode_attention": gpu_decode_attention,
    "gpu_paged_attention": gpu_paged_attention,
    **{f"gpu_{name}": partial(gpu_norm, name) for name in ("layer_norm", "rms_norm")},
    "gpu_softmax": gpu_softmax,
    "tpu_flash_attention": tpu_flash_attention,
    "tpu_splash_attention": tpu_splash_attention,
    "tpu_paged_attention": tpu_paged_attention,
    "tpu_matmul": tpu_matmul,
    "tpu_gmm": tpu_gmm,
    **{f"tokamax_attention_{x}": partial(tokamax_attention, x) for x in ("xla", "xla_chunked", "mosaic")},
    "tokamax_layer_norm": partial(tokamax_norm, True),
    "tokamax_rms_norm": partial(tokamax_norm, False),
    "tokamax_gated_linear_unit": tokamax_gated_linear_unit,
    "tokamax_ragged_dot_xla": tokamax_ragged_dot,
    **{f"tokamax_cross_entropy_{x}": partial(tokamax_cross_entropy, x) for x in ("xla", "chunked_xla")},
}
CONFIRMED = {
    "tpu_paged_attention_float32": narrows_its_pages,
    "tokamax_cross_entropy_chunked_xla_bfloat16": subtracts_rounded_totals,
}
KERNELS: dict[str, tuple[Callable[[], tuple], Callable[[], bool] | None]] = {
    f"{name}_{dtype}": (partial(build, jnp.dtype(dtype)), CONFIRMED.get(f"{name}_{dtype}"))
    for name, build in BUILDERS.items()
    for dtype in ("float32", "bfloat16")
    # JAX 0.12 no longer has the Triton kernels.
    if not name.startswith("gpu") or find_spec(OPS + "gpu.attention")
}
