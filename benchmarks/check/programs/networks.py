"""Neural networks other than transformers, and their training steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .inputs import Program, dense, integers, normal, uniform, weights
from .layers import cross_entropy, linear, mlp


def convolve(x, kernel, stride=1, **options):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=layout, **options)


def convnet_adam_step(seed: int) -> Program:
    def loss(params, images, labels):
        x = jax.nn.relu(convolve(images, params["conv1"]["w"]) + params["conv1"]["b"])
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = jax.nn.relu(convolve(x, params["conv2"]["w"], stride=2) + params["conv2"]["b"])
        return cross_entropy(linear(params["head"], x.reshape(len(x), -1)), labels)

    def step(params, mean, variance, count, images, labels):
        value, grads = jax.value_and_grad(loss)(params, images, labels)
        count = count + 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        variance = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, variance, grads)

        def update(p, m, v):
            return p - 1e-3 * (m / (1 - 0.9**count)) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)

        return jax.tree.map(update, params, mean, variance), mean, variance, count, value

    rng = np.random.default_rng(seed)
    params = {"conv1": dense(rng, 3, 3, 3, 8), "conv2": dense(rng, 3, 3, 8, 16), "head": dense(rng, 144, 10)}
    mean = jax.tree.map(lambda p: normal(rng, *p.shape, scale=0.01), params)
    variance = jax.tree.map(lambda p: uniform(rng, *p.shape, low=1e-5, high=1e-3), params)
    batch = uniform(rng, 4, 12, 12, 3), integers(rng, 4, below=10)
    return step, (params, mean, variance, np.array(100, np.int32), *batch)


def mobilenet_block(seed: int) -> Program:
    """An inverted residual with batch norm and squeeze-and-excite, then pooling and upsampling."""

    def batch_norm(x):
        return (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-5)

    def block(params, x):
        h = jax.nn.hard_swish(batch_norm(convolve(x, params["expand"])))
        h = jax.nn.relu6(batch_norm(convolve(h, params["depthwise"], feature_group_count=24)))
        h *= jax.nn.sigmoid(mlp(params["excite"], h.mean((1, 2), keepdims=True)))
        x = x + batch_norm(convolve(h, params["project"]))
        pooled = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        return jax.image.resize(pooled, x.shape, "bilinear")

    rng = np.random.default_rng(seed)
    params = {
        "expand": weights(rng, 1, 1, 8, 24),
        "depthwise": weights(rng, 3, 3, 1, 24),
        "excite": [dense(rng, 24, 6), dense(rng, 6, 24)],
        "project": weights(rng, 1, 1, 24, 8),
    }
    return block, (params, normal(rng, 2, 10, 10, 8))


def equinox_classifier_step(seed: int) -> Program:
    import equinox as eqx

    keys = jax.random.split(jax.random.key(seed), 3)
    model = eqx.nn.Sequential(
        [
            eqx.nn.Conv1d(3, 8, kernel_size=5, key=keys[0]),
            eqx.nn.GroupNorm(2, 8),
            eqx.nn.Lambda(jax.nn.elu),
            eqx.nn.AvgPool1d(2, stride=2),
            eqx.nn.Lambda(jnp.ravel),
            eqx.nn.Dropout(0.1),
            eqx.nn.MLP(80, 5, width_size=32, depth=2, activation=jax.nn.gelu, key=keys[1]),
        ]
    )
    params, static = eqx.partition(model, eqx.is_array)

    def loss(params, signals, labels, key):
        model = eqx.combine(params, static)
        logits = jax.vmap(lambda x, key: model(x, key=key))(signals, jax.random.split(key, len(signals)))
        return cross_entropy(logits, labels)

    def step(params, signals, labels, key):
        value, grads = eqx.filter_value_and_grad(loss)(params, signals, labels, key)
        return eqx.apply_updates(params, jax.tree.map(lambda g: -0.05 * g, grads)), value

    rng = np.random.default_rng(seed)
    return step, (jax.tree.map(np.asarray, params), normal(rng, 6, 3, 24), integers(rng, 6, below=5), keys[2])


def lstm(seed: int) -> Program:
    def run(params, inputs):
        def cell(state, x):
            h, c = state
            i, f, g, o = jnp.split(linear(params["cell"], jnp.concatenate([x, h], -1)), 4, -1)
            c = jax.nn.sigmoid(f + 1) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((inputs.shape[1], 24))
        _, states = lax.scan(cell, (zeros, zeros), inputs)
        return linear(params["head"], states)

    rng = np.random.default_rng(seed)
    return run, ({"cell": dense(rng, 32, 96), "head": dense(rng, 24, 3)}, normal(rng, 20, 4, 8))


def linear_recurrent_unit(seed: int) -> Program:
    """A diagonal complex state-space layer, by a parallel scan."""

    def combine(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    def layer(params, x):
        decay = jnp.exp(-jnp.exp(params["nu"]) + 1j * params["theta"])
        driven = x @ (params["b_real"] + 1j * params["b_imag"]) * jnp.sqrt(1 - jnp.abs(decay) ** 2)
        _, states = lax.associative_scan(combine, (jnp.broadcast_to(decay, driven.shape), driven))
        return jax.nn.glu((states @ (params["c_real"] + 1j * params["c_imag"])).real + x)

    rng = np.random.default_rng(seed)
    params = {name: weights(rng, 16, 16) for name in ("b_real", "b_imag", "c_real", "c_imag")}
    params |= {"nu": uniform(rng, 16, low=-4, high=-1), "theta": uniform(rng, 16, high=3)}
    return layer, (params, normal(rng, 48, 16))


def graph_attention(seed: int) -> Program:
    nodes, edges = 30, 120

    def network(layers, x, senders, receivers):
        for layer in layers:
            h = x @ layer["w"]
            scores = jax.nn.leaky_relu(jnp.concatenate([h[senders], h[receivers]], -1) @ layer["a"], 0.2)
            scores = jnp.exp(scores - jax.ops.segment_max(scores, receivers, nodes)[receivers])
            attention = scores / jax.ops.segment_sum(scores, receivers, nodes)[receivers]
            x = x + jax.nn.elu(jax.ops.segment_sum(attention * h[senders], receivers, nodes))
        return x, x.mean(0)

    rng = np.random.default_rng(seed)
    layers = [{"w": weights(rng, 16, 16), "a": weights(rng, 32, 1)} for _ in range(2)]
    return network, (layers, normal(rng, nodes, 16), *integers(rng, 2, edges, below=nodes))


def int8_layer(seed: int) -> Program:
    """Activations quantised by row as they come, and weights quantised by column beforehand."""

    def layer(kernel, kernel_scale, bias, x):
        scale = jnp.abs(x).max(-1, keepdims=True) / 127
        quantised = jnp.clip(jnp.round(x / scale), -127, 127).astype(jnp.int8)
        product = jnp.matmul(quantised, kernel, preferred_element_type=jnp.int32)
        return jax.nn.relu(product * scale * kernel_scale + bias)

    rng = np.random.default_rng(seed)
    kernel = weights(rng, 64, 48)
    scale = np.abs(kernel).max(0) / 127
    quantised = np.round(kernel / scale).astype(np.int8)
    return layer, (quantised, scale, normal(rng, 48, scale=0.1), normal(rng, 8, 64))


def vae_gradient(seed: int) -> Program:
    def loss(params, images, key):
        mean, log_variance = jnp.split(mlp(params["encoder"], images, jax.nn.softplus), 2, -1)
        latent = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        logits = jax.checkpoint(mlp)(params["decoder"], latent)
        reconstruction = jnp.sum(jnp.logaddexp(0, logits) - images * logits, -1)
        divergence = 0.5 * jnp.sum(jnp.exp(log_variance) + mean**2 - 1 - log_variance, -1)
        return jnp.mean(reconstruction + divergence)

    rng = np.random.default_rng(seed)
    params = {
        "encoder": [dense(rng, 64, 32), dense(rng, 32, 8)],
        "decoder": [dense(rng, 4, 32), dense(rng, 32, 64)],
    }
    return jax.value_and_grad(loss), (params, uniform(rng, 8, 64).round(), jax.random.key(seed))


def ppo_gradient(seed: int) -> Program:
    """Generalised advantages, the clipped policy loss, and a gradient clipped by its global norm."""

    def loss(params, observations, actions, old_log_probabilities, advantages):
        log_policy = jax.nn.log_softmax(mlp(params, observations, jnp.tanh))
        ratio = jnp.exp(log_policy[jnp.arange(len(actions)), actions] - old_log_probabilities)
        gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 0.8, 1.2) * advantages)
        entropy = -jnp.sum(jnp.exp(log_policy) * log_policy, -1)
        return -jnp.mean(gain + 0.01 * entropy)

    def accumulate(later, step):
        delta, alive = step
        advantage = delta + 0.99 * 0.95 * alive * later
        return advantage, advantage

    def gradient(params, observations, actions, old_log_probabilities, rewards, values, done):
        deltas = rewards + 0.99 * values[1:] * ~done - values[:-1]
        _, advantages = lax.scan(accumulate, 0.0, (deltas, ~done), reverse=True)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        grads = jax.grad(loss)(params, observations, actions, old_log_probabilities, advantages)
        norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(grads)))
        return jax.tree.map(lambda g: g * jnp.minimum(1, 0.5 / norm), grads), norm

    rng = np.random.default_rng(seed)
    params = [dense(rng, 6, 32), dense(rng, 32, 4)]
    behaviour = normal(rng, 32, 6), integers(rng, 32, below=4), np.log(uniform(rng, 32, low=0.15, high=0.4))
    return gradient, (params, *behaviour, normal(rng, 32), normal(rng, 33), uniform(rng, 32) < 0.1)


def physics_informed_residual(seed: int) -> Program:
    """How far a network is from solving Burgers' equation, by nested derivatives."""

    def residual(params, t, x):
        def u(t, x):
            return mlp(params, jnp.stack([t, x]), jnp.tanh)[0]

        u_t, u_x = jax.grad(u, (0, 1))(t, x)
        return u_t + u(t, x) * u_x - 0.01 / jnp.pi * jax.hessian(u, 1)(t, x)

    rng = np.random.default_rng(seed)
    params = [dense(rng, 2, 20), dense(rng, 20, 20), dense(rng, 20, 1)]
    return jax.vmap(residual, (None, 0, 0)), (params, uniform(rng, 40), uniform(rng, 40, low=-1))


BUILDERS = (
    convnet_adam_step,
    mobilenet_block,
    equinox_classifier_step,
    lstm,
    linear_recurrent_unit,
    graph_attention,
    int8_layer,
    vae_gradient,
    ppo_gradient,
    physics_informed_residual,
)
