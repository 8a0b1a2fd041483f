"""Linear recurrences. Arrays are (batch, time, channels), and gates keep the decay within [0, 1]."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl

from .records import BF16, F32, cases, pad, tiles, untile

CHUNK = 32


def pallas_selective(bug, x, raw_step, log_rate):
    batch, length, channels = x.shape
    state_dtype = x.dtype if bug == "narrow_state" else F32

    def kernel(x_ref, step_ref, rate_ref, out_ref, state_ref):
        first = pl.program_id(1) == 0
        if bug == "stale_state":
            first &= pl.program_id(0) == 0

        @pl.when(first)
        def clear():
            state_ref[...] = jnp.zeros(channels, state_dtype)

        rate = jnp.exp(rate_ref[...].astype(F32))

        def advance(t, state):
            raw = step_ref[t, :].astype(F32)
            step = jnp.log1p(jnp.exp(raw)) if bug == "softplus_overflow" else jnp.logaddexp(raw, 0)
            state = jnp.exp(-step * rate) * state + step * x_ref[t, :]
            out_ref[t, :] = state.astype(x.dtype)
            return state.astype(state_dtype)

        state_ref[...] = lax.fori_loop(0, CHUNK, advance, state_ref[...])

    padded = pad(x, CHUNK, 1)
    chunk = pl.BlockSpec((None, CHUNK, channels), lambda b, c: (b, c, 0))
    vector = pl.BlockSpec((channels,), lambda b, c: (0,))
    return pl.pallas_call(
        kernel,
        out_shape=[
            jax.ShapeDtypeStruct(padded.shape, x.dtype),
            jax.ShapeDtypeStruct((channels,), state_dtype),
        ],
        grid=(batch, pl.cdiv(length, CHUNK)),
        in_specs=[chunk, chunk, vector],
        out_specs=[chunk, vector],
        interpret=True,
    )(padded, pad(raw_step, CHUNK, 1), log_rate)[0][:, :length]


def chunked_linear_attention(bug, q, k, v, gate):
    lower, strictly_lower = jnp.tri(CHUNK, dtype=bool), jnp.tri(CHUNK, k=-1, dtype=bool)

    def step(state, chunk):
        queries, keys, values, logs = chunk
        since_start = jnp.exp(jnp.cumsum(logs, 1))[..., None]
        # Each span is summed by itself, since a difference of running sums would cancel.
        decay = jnp.exp(jnp.cumsum(jnp.where(strictly_lower, logs[..., None], 0), 1))
        if bug == "divided_decay":
            decay = since_start / since_start.mT
        decay = jnp.where(lower, decay, 0)
        out = (queries @ keys.mT * decay) @ values + since_start * (queries @ state)
        fresh = (keys * decay[:, -1, :, None]).mT @ values
        return fresh if bug == "one_chunk_memory" else since_start[:, -1:] * state + fresh, out

    wide = *(a.astype(F32) for a in (q, k, v)), jax.nn.log_sigmoid(gate.astype(F32))
    start = jnp.zeros((q.shape[0], q.shape[2], v.shape[2]), F32)
    _, out = lax.scan(step, start, [tiles(a, CHUNK, 1) for a in wide])
    return untile(out, q.shape[1], 1).astype(q.dtype)


def recur(decay, drive, reverse=False):
    def join(early, late):
        return early[0] * late[0], early[1] * late[0] + late[1]

    return lax.associative_scan(join, (decay, drive), reverse=reverse, axis=1)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def associative(bug, x, gate, initial, resets):
    return associative_forward(bug, x, gate, initial, resets)[0]


def associative_forward(bug, x, gate, initial, resets):
    kept, driven = recur(jnp.where(resets[..., None], 0, jax.nn.sigmoid(gate.astype(F32))), x.astype(F32))
    states = kept * initial[:, None] + driven
    return states.astype(x.dtype), (gate, initial, resets, states)


def associative_backward(bug, saved, d_out):
    gate, initial, resets, states = saved
    gate, first = gate.astype(F32), initial[:, None].astype(F32)
    decay = jnp.where(resets[..., None], 0, jax.nn.sigmoid(gate))
    carried = jax.nn.sigmoid(gate) if bug == "crosses_resets" else decay
    if bug != "unshifted_decay":
        carried = jnp.roll(carried, -1, 1)
    _, dx = recur(carried, d_out.astype(F32), reverse=True)
    before = jnp.concatenate([jnp.zeros_like(first) if bug == "initial_state" else first, states[:, :-1]], 1)
    d_gate = dx * before * decay * jax.nn.sigmoid(-gate)
    return *(a.astype(d_out.dtype) for a in (dx, d_gate, dx[:, 0] * decay[:, 0])), None


associative.defvjp(associative_forward, associative_backward)


def one_by_one(decay, drive, initial):
    def step(state, now):
        state = now[0] * state + now[1]
        return state, state

    return lax.scan(step, initial, (decay.swapaxes(0, 1), drive.swapaxes(0, 1)))[1].swapaxes(0, 1)


def selective_reference(x, raw_step, log_rate):
    step = jax.nn.softplus(raw_step)
    return one_by_one(jnp.exp(-step * jnp.exp(log_rate)), step * x, jnp.zeros_like(x[:, 0]))


def linear_attention_reference(q, k, v, gate):
    outer = k[..., :, None] * v[..., None, :]
    states = one_by_one(jax.nn.sigmoid(gate)[..., None, None], outer, jnp.zeros_like(outer[:, 0]))
    return jnp.einsum("btk,btkv->btv", q, states)


def associative_reference(x, gate, initial, resets):
    return one_by_one(jnp.where(resets[..., None], 0, jax.nn.sigmoid(gate)), x, initial)


def selective_inputs(rng):
    return *rng.normal(size=(2, 2, 300, 32)), rng.normal(size=32)


def linear_attention_inputs(rng):
    return *rng.normal(size=(3, 2, 150, 16)), rng.normal(size=(2, 150))


def associative_inputs(rng):
    resets = np.zeros((2, 200), bool)
    resets[0, 70] = resets[1, 45] = resets[1, 160] = True
    return *rng.normal(size=(2, 2, 200, 32)), np.zeros((2, 32)), resets


selective = cases(pallas_selective, selective_inputs, selective_reference)
chunked = cases(chunked_linear_attention, linear_attention_inputs, linear_attention_reference)
packed = cases(associative, associative_inputs, associative_reference)

CASES = (
    selective(BF16),
    chunked(F32),
    packed(F32),
    packed(BF16, upcast=False),
    selective(F32, "stale_state", "The state is not cleared between the sequences of a batch."),
    selective(BF16, "narrow_state", "The state is rounded to bfloat16 at every step."),
    selective(BF16, "softplus_overflow", "The softplus overflows for a large step.", upcast=False),
    chunked(F32, "divided_decay", "Decays are quotients of running products, which underflow."),
    chunked(F32, "one_chunk_memory", "The carried state holds only the latest chunk."),
    packed(F32, "unshifted_decay", "The backward scan uses each step's decay, not the next step's."),
    packed(BF16, "initial_state", "The first gate's gradient takes the initial state to be zero."),
    packed(BF16, "crosses_resets", "The backward scan runs across the boundaries of packed sequences."),
)
