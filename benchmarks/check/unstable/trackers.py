"""Patterns reported in the public trackers of numerical and machine-learning libraries."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .inputs import grid, integers, normal, uniform


def half_attention():
    """Attention scores scaled only after their product in float16 (stanford-crfm/mistral issue 66)."""

    def attend(tokens, projection, values):
        queries = tokens @ projection
        keys = tokens + queries
        scores = queries @ keys.T  # loses: overflow
        scores = scores / tokens.shape[1] ** 0.5
        weights = jax.nn.softmax(scores)
        return weights @ values

    tokens = normal(0, 12, 64, scale=36, dtype=np.float16)
    return attend, (
        tokens,
        normal(1, 64, 64, scale=0.125, dtype=np.float16),
        normal(2, 12, 8, dtype=np.float16),
    )


def transient_dip():
    """An exponential in the branch that `where` discards (nanograv/discovery pull request 91)."""

    def misfit(params, days, observed):
        elapsed = days - params["onset"]
        exponent = -elapsed / params["lifetime"]
        decay = jnp.exp(exponent)  # loses: overflow
        dip = jnp.where(elapsed > 0, decay, 0)
        residual = observed - params["depth"] * dip
        return jnp.mean(residual**2)

    params = {"onset": 3000, "lifetime": 25, "depth": 2}
    params = {name: np.array(value, np.float32) for name, value in params.items()}
    return jax.grad(misfit), (params, grid(0, 3300, 200), normal(0, 200))


def falling_beads():
    """The gradient of a norm at the zero vector, in a simulation (jax-ml/jax issue 3058)."""

    def miss(velocity, drag, target):
        def step(state, _):
            position, velocity = state
            speed = jnp.linalg.norm(velocity, axis=1, keepdims=True)  # loses: nan
            acceleration = jnp.array([0, -9.8]) - drag * speed * velocity
            velocity = velocity + 0.02 * acceleration
            return (position + 0.02 * velocity, velocity), None

        (position, _), _ = lax.scan(step, (jnp.zeros_like(velocity), velocity), length=30)
        return jnp.sum((position - target) ** 2)

    return jax.grad(miss), (
        grid(0, 4, 5)[:, None] * normal(0, 2),
        uniform(1, 0.1, 0.3, 5, 1),
        normal(2, 5, 2),
    )


def nearest_rotation():
    """The gradient of an SVD with equal singular values (jax-ml/jax issue 8732)."""

    def misalignment(update, points, targets):
        matrix = jnp.eye(3) + update
        left, _, right = jnp.linalg.svd(matrix, full_matrices=False)  # loses: nan
        rotation = left @ right
        moved = points @ rotation.T
        return jnp.mean((moved - targets) ** 2)

    return jax.grad(misalignment), (np.diag(np.float32([0.2, 0, 0])), normal(0, 10, 3), normal(1, 10, 3))


def normalised_sensors():
    """Layer normalisation with a one-pass variance, on rows of large mean (tracel-ai/burn issue 5607)."""

    def encode(readings, gain, bias, weights):
        hidden = jax.nn.standardize(readings, axis=-1)  # loses: cancellation
        hidden = gain * hidden + bias
        hidden = jax.nn.gelu(hidden)
        return hidden @ weights

    return encode, (normal(0, 8, 32, mean=1013), uniform(1, 0.5, 1.5, 32), normal(2, 32), normal(3, 32, 4))


def map_neighbours():
    """Pairwise distances from a matrix product (pytorch/pytorch issue 42479)."""

    def interpolate(queries, stations, rainfall):
        lengths = jnp.sum(queries**2, 1)[:, None] + jnp.sum(stations**2, 1)
        products = queries @ stations.T
        squared = lengths - 2 * products  # loses: cancellation
        weights = jax.nn.softmax(-squared / 5000)
        return weights @ rainfall

    return interpolate, (
        normal(0, 10, 2, mean=1e5, scale=90),
        normal(1, 24, 2, mean=1e5, scale=90),
        grid(0, 9, 24),
    )


def large_counts():
    """A likelihood of large counts as a difference of log-gamma terms (pyro-ppl/numpyro issue 563)."""

    def posterior(prior_logits, rates, exposure, counts):
        expected = rates[:, None] * exposure
        pointwise = jax.scipy.stats.poisson.logpmf(counts, expected)  # loses: cancellation
        joint = jax.nn.log_softmax(prior_logits) + pointwise.sum(1)
        return jax.nn.softmax(joint)

    exposure = uniform(0, 1e6, 2e6, 6)
    counts = np.round(exposure + normal(1, 6, scale=1200))
    return posterior, (normal(2, 5), grid(0.9995, 1.0005, 5), exposure, counts)


def squashed_policy():
    """The log Jacobian of tanh at saturated actions (rail-berkeley/rlkit issue 37)."""

    def log_probability(mean, log_scale, noise):
        sample = mean + jnp.exp(log_scale) * noise
        gaussian = jax.scipy.stats.norm.logpdf(noise) - log_scale
        action = jnp.tanh(sample)
        slope = 1 - action**2  # loses: cancellation
        density = gaussian - jnp.log(slope)
        return action, density.sum(1)

    return log_probability, (uniform(0, 6.5, 7.7, 16, 4), uniform(1, -4, -3, 16, 4), normal(2, 16, 4))


def averaged_weights():
    """A moving average of weights in bfloat16 (d8ahazard/sd_dreambooth_extension pull request 1417)."""

    def predict(initial, checkpoints, features):
        def update(average, weights):
            change = 0.001 * (weights - average)
            average = average + change  # loses: absorption
            return average, None

        average, _ = lax.scan(update, initial, checkpoints)
        return features @ average

    checkpoints = normal(0, 1000, 16, mean=2, scale=0.2, dtype=jnp.bfloat16)
    return predict, (uniform(1, 1, 1.2, 16, dtype=jnp.bfloat16), checkpoints, uniform(2, 0, 1, 4, 16))


def frequent_tokens():
    """A bfloat16 embedding gradient with repeated indices (tenstorrent/tt-metal pull request 53386)."""

    def loss(table, head, tokens, targets):
        embedded = table[tokens]  # loses: absorption
        hidden = jnp.tanh(embedded.astype(head.dtype))
        predictions = hidden @ head
        errors = predictions - targets
        return jnp.mean(errors**2)

    table = normal(0, 3, 8, scale=0.1, dtype=jnp.bfloat16)
    return jax.grad(loss), (table, normal(1, 8), integers(2, 3, 6000), normal(3, 6000, mean=3, scale=0.3))


def cluster_means():
    """A scatter that adds many entries in sequence (jax-ml/jax issue 18440), here in float16."""

    def centroids(pixels, centres):
        distances = jnp.abs(pixels[:, None] - centres)
        nearest = distances.argmin(1)
        counts = jnp.bincount(nearest, length=len(centres))
        totals = jax.ops.segment_sum(pixels, nearest, len(centres))  # loses: absorption
        means = totals / jnp.maximum(counts, 1)
        return jnp.where(counts > 0, means, centres)

    return centroids, (uniform(0, 0, 1, 20000, dtype=np.float16), np.float16([0.2, 0.5, 0.8]))


def half_adam():
    """Adam's second moment of small gradients in float16 (pytorch/pytorch issue 147437)."""

    def train(weights, gradients):
        def step(state, gradient):
            weights, first, second = state
            first = 0.9 * first + 0.1 * gradient
            second = 0.99 * second + 0.01 * gradient**2  # loses: underflow
            direction = first / (jnp.sqrt(second) + 1e-6)
            return (weights - 0.01 * direction, first, second), None

        zeros = jnp.zeros_like(weights)
        return lax.scan(step, (weights, zeros, zeros), gradients)[0][0]

    gradients = normal(0, 20, 16, mean=6e-4, scale=2e-4, dtype=np.float16)
    return train, (normal(1, 16, scale=0.1, dtype=np.float16), gradients)


def gaussian_entropy():
    """The logarithm of a determinant instead of `slogdet` (tky823/ssspy issue 77)."""

    def entropy(returns):
        centred = returns - returns.mean(0)
        covariance = centred.T @ centred / (len(returns) - 1)
        volume = jnp.linalg.det(covariance)  # loses: underflow
        constant = len(covariance) * jnp.log(2 * jnp.pi * jnp.e)
        return (constant + jnp.log(volume)) / 2

    return entropy, (normal(0, 200, 24, scale=0.01),)


def truncated_normal():
    """The mass of a normal distribution truncated far in its tail (pyro-ppl/numpyro issue 1492)."""

    def log_likelihood(mean, scale, limit, observed):
        standard = (observed - mean) / scale
        density = jax.scipy.stats.norm.logpdf(standard) - jnp.log(scale)
        bound = (limit - mean) / scale
        mass = jax.scipy.stats.norm.cdf(bound)  # loses: underflow
        return jnp.sum(density - jnp.log(mass), axis=1)

    observed = uniform(0, -1.3, -1, 20)
    return log_likelihood, (
        uniform(1, 1, 2, 6, 1),
        grid(0.1, 1, 6)[:, None],
        np.array(-1, np.float32),
        observed,
    )


def unscaled_loss():
    """Small gradients in float16 without loss scaling (the usual warning of mixed-precision guides)."""

    def loss(weights, head, inputs, targets):
        hidden = jnp.tanh(inputs @ weights)
        outputs = (hidden.astype(jnp.float16) @ head).astype(targets.dtype)  # loses: underflow
        errors = outputs - targets
        per_example = jnp.mean(errors**2, axis=1)
        return 1e-5 * per_example.mean()

    head = normal(0, 16, 32, scale=0.1, dtype=np.float16)
    return jax.grad(loss), (
        normal(1, 8, 16, scale=0.3),
        head,
        normal(2, 128, 8),
        normal(3, 128, 32, scale=0.5),
    )


def gaussian_process():
    """A smooth kernel on closely spaced points, with too little jitter (GPflow/GPflow issue 900)."""

    def predict(points, values, queries):
        kernel = jnp.exp(-((points[:, None] - points) ** 2) / 2)
        kernel = kernel + 1e-6 * jnp.eye(len(points))
        cross = jnp.exp(-((queries[:, None] - points) ** 2) / 2)
        level = values.mean()
        weights = jax.scipy.linalg.solve(kernel, values - level)  # loses: ill-conditioned
        return level + cross @ weights

    points = grid(0, 4, 30)
    return predict, (points, np.sin(points) + normal(0, 30, scale=0.05), grid(-0.5, 4.5, 12))


BUILDERS = [
    half_attention,
    transient_dip,
    falling_beads,
    nearest_rotation,
    normalised_sensors,
    map_neighbours,
    large_counts,
    squashed_policy,
    averaged_weights,
    frequent_tokens,
    cluster_means,
    half_adam,
    gaussian_entropy,
    truncated_normal,
    unscaled_loss,
    gaussian_process,
]
