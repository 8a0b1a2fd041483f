"""Iterative solvers, signal processing and closed formulas."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats

from .inputs import Program, normal, positive_definite, uniform


def conjugate_gradients(seed: int) -> Program:
    def solve(a, b):
        def unconverged(state):
            *_, squared, count = state
            return (squared > 1e-8 * (b @ b)) & (count < 50)

        def step(state):
            x, residual, direction, squared, count = state
            image = a @ direction
            length = squared / (direction @ image)
            residual -= length * image
            new = residual @ residual
            return x + length * direction, residual, residual + new / squared * direction, new, count + 1

        return lax.while_loop(unconverged, step, (jnp.zeros_like(b), b, b, b @ b, 0))[0]

    rng = np.random.default_rng(seed)
    return solve, (positive_definite(rng, 48), normal(rng, 48))


def kepler_newton(seed: int) -> Program:
    """Newton's iteration for Kepler's equation, until it converges, and the orbit in polar form."""

    def orbit(mean_anomaly, eccentricity):
        def error(anomaly):
            return anomaly - eccentricity * jnp.sin(anomaly) - mean_anomaly

        anomaly = lax.while_loop(
            lambda anomaly: jnp.abs(error(anomaly)) > 1e-5,
            lambda anomaly: anomaly - error(anomaly) / jax.grad(error)(anomaly),
            mean_anomaly,
        )
        x, y = jnp.cos(anomaly) - eccentricity, jnp.sqrt(1 - eccentricity**2) * jnp.sin(anomaly)
        return jnp.hypot(x, y), jnp.arctan2(y, x)

    rng = np.random.default_rng(seed)
    return jax.vmap(orbit), (uniform(rng, 64, low=-3, high=3), uniform(rng, 64, high=0.7))


def sinkhorn(seed: int) -> Program:
    epsilon = 0.1

    def transport(source, target):
        cost = jnp.sum((source[:, None] - target) ** 2, -1)

        def step(_, potentials):
            f = -epsilon * special.logsumexp((potentials[1] - cost) / epsilon, axis=1, b=1 / len(target))
            g = -epsilon * special.logsumexp((f[:, None] - cost) / epsilon, axis=0, b=1 / len(source))
            return f, g

        f, g = lax.fori_loop(0, 15, step, (jnp.zeros(len(source)), jnp.zeros(len(target))))
        plan = jnp.exp((f[:, None] + g - cost) / epsilon) / cost.size
        return plan, jnp.sum(plan * cost)

    rng = np.random.default_rng(seed)
    return transport, (uniform(rng, 24, 2), uniform(rng, 30, 2))


def lasso_fista(seed: int) -> Program:
    def solve(a, b):
        rate = 1 / jnp.linalg.norm(a, 2) ** 2

        def step(state, _):
            x, ahead, t = state
            moved = ahead - rate * a.T @ (a @ ahead - b)
            new = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - 2 * rate, 0)
            next_t = (1 + jnp.sqrt(1 + 4 * t**2)) / 2
            return (new, new + (t - 1) / next_t * (new - x), next_t), None

        zeros = jnp.zeros(a.shape[1])
        return lax.scan(step, (zeros, zeros, 1.0), length=30)[0][0]

    rng = np.random.default_rng(seed)
    a = normal(rng, 30, 50)
    return solve, (a, a[:, :5] @ normal(rng, 5) + normal(rng, 30, scale=0.05))


def black_scholes(seed: int) -> Program:
    """Prices of calls, with their Greeks by differentiation."""

    def call(spot, volatility, expiry, strike):
        spread = volatility * jnp.sqrt(expiry)
        d1 = (jnp.log(spot / strike) + 0.03 * expiry) / spread + spread / 2
        return spot * stats.norm.cdf(d1) - strike * jnp.exp(-0.03 * expiry) * stats.norm.cdf(d1 - spread)

    def greeks(*option):
        price, (delta, vega, decay) = jax.value_and_grad(call, (0, 1, 2))(*option)
        gamma = jax.grad(jax.grad(call))(*option)
        return {"price": price, "delta": delta, "gamma": gamma, "vega": vega, "theta": -decay}

    rng = np.random.default_rng(seed)
    ranges = (80, 120), (0.1, 0.5), (0.1, 2), (80, 120)
    return jax.vmap(greeks), tuple(uniform(rng, 100, low=low, high=high) for low, high in ranges)


def mel_spectrogram(seed: int) -> Program:
    rate, window, hop, bands = 8000, 128, 64, 16

    def features(audio):
        audio = jnp.append(audio[0], audio[1:] - 0.97 * audio[:-1])
        frames = audio[jnp.arange(0, len(audio) - window + 1, hop)[:, None] + jnp.arange(window)]
        power = jnp.abs(jnp.fft.rfft(frames * jnp.hanning(window))) ** 2
        mels = 1127 * jnp.log1p(jnp.fft.rfftfreq(window, 1 / rate) / 700)
        centres, gap = jnp.linspace(0, mels[-1], bands + 2, retstep=True)
        filters = jnp.maximum(0, 1 - jnp.abs(mels[:, None] - centres[1:-1]) / gap)
        return 10 * jnp.log10(power @ filters + 1e-10)

    rng = np.random.default_rng(seed)
    tone = np.sin(2 * np.pi * rng.uniform(200, 900) * np.arange(2048) / rate).astype(np.float32)
    return features, (tone + normal(rng, 2048, scale=0.1),)


BUILDERS = (conjugate_gradients, kepler_newton, sinkhorn, lasso_fista, black_scholes, mel_spectrogram)
