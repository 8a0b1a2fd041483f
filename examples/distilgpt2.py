"""The forward pass of distilgpt2 in plain JAX, as a real model for `check` to judge.

    pip install huggingface_hub safetensors 'tokenizers>=1'
    python run_conformance.py check examples/distilgpt2.py:program --device=cpu

The first run downloads distilbert/distilgpt2 (350 MB) from Hugging Face. `one_layer` and `three_layers`
are the same model cut short. Run as a script, this file prints the likeliest next tokens.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array
from safetensors import safe_open
from tokenizers import CompiledTokenizer, Tokenizer

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS = 6, 12
# 32 tokens.
TEXT = (
    "After a long campaign that took him to almost every corner of the country, Barack Obama won the "
    "election in November 2008 and became the first black president of the United"
)

Params = dict[str, Any]
Program = tuple[Callable[[Params, Array], Array], tuple[Params, np.ndarray]]


def linear(params: Params, x: Array) -> Array:
    return x @ params["weight"] + params["bias"]


def layer_norm(params: Params, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * params["weight"] + params["bias"]


def attention(block: Params, x: Array) -> Array:
    length = len(x)
    q, k, v = (part.reshape(length, HEADS, -1) for part in jnp.split(linear(block["attn.c_attn"], x), 3, -1))
    scores = jnp.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
    scores = jnp.where(jnp.tri(length, dtype=bool), scores, jnp.finfo(scores.dtype).min)
    mixed = jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), v)
    return linear(block["attn.c_proj"], mixed.reshape(x.shape))


def forward(params: Params, tokens: Array) -> Array:
    """The logits of the token that follows each position."""
    x = params["wte"][tokens] + params["wpe"][: len(tokens)]
    for block in params["blocks"]:
        x += attention(block, layer_norm(block["ln_1"], x))
        hidden = jax.nn.gelu(linear(block["mlp.c_fc"], layer_norm(block["ln_2"], x)))
        x += linear(block["mlp.c_proj"], hidden)
    return jnp.einsum("td,vd->tv", layer_norm(params["ln_f"], x), params["wte"])


def load_params(layers: int, model: str = MODEL, prefix: str = "transformer.") -> Params:
    """`prefix` is what the names in the model's file start with."""
    with safe_open(hf_hub_download(model, "model.safetensors"), framework="numpy") as file:

        def module(name: str) -> Params:
            return {part: file.get_tensor(f"{prefix}{name}.{part}") for part in ("weight", "bias")}

        names = "ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"
        return {
            "wte": file.get_tensor(f"{prefix}wte.weight"),
            "wpe": file.get_tensor(f"{prefix}wpe.weight"),
            "blocks": [{name: module(f"h.{layer}.{name}") for name in names} for layer in range(layers)],
            "ln_f": module("ln_f"),
        }


def load_tokenizer(model: str = MODEL) -> CompiledTokenizer:
    return Tokenizer.from_file(hf_hub_download(model, "tokenizer.json")).compile()


def program(layers: int = LAYERS) -> Program:
    tokens = np.array(load_tokenizer().encode(TEXT).ids, np.int32)
    return forward, (load_params(layers), tokens)


def one_layer() -> Program:
    return program(layers=1)


def three_layers() -> Program:
    return program(layers=3)


if __name__ == "__main__":
    fn, args = program()
    probabilities, tokens = jax.lax.top_k(jax.nn.softmax(jax.jit(fn)(*args)[-1]), 3)
    tokenizer = load_tokenizer()
    print(TEXT)
    for probability, token in zip(probabilities.tolist(), tokens.tolist(), strict=True):
        print(f"{probability:7.2%} {tokenizer.decode([token])!r}")
