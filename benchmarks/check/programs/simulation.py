"""Differential equations and physics, over times too short for chaos."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .inputs import Program, normal, uniform


def predator_prey_rk4(seed: int) -> Program:
    dt = 0.1

    def integrate(rates, start):
        def slope(y):
            return y * (rates[0] + rates[1] * y[::-1])

        def step(y, _):
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            y += dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, y

        return lax.scan(step, start, length=30)[1]

    rates = np.array([[1.1, -0.8], [-0.4, 0.3]], np.float32)
    return integrate, (rates, uniform(np.random.default_rng(seed), 2, low=1, high=4))


def pendulum_adaptive(seed: int) -> Program:
    """A damped pendulum, by the Bogacki–Shampine pair with control of the step size."""
    end, tolerance = 3.0, 1e-3

    def integrate(start, damping):
        def slope(y):
            return jnp.array([y[1], -jnp.sin(y[0]) - damping * y[1]])

        def step(state):
            t, y, k1, dt = state
            dt = jnp.minimum(dt, end - t)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + 3 * dt / 4 * k2)
            new = y + dt * (2 * k1 + 3 * k2 + 4 * k3) / 9
            k4 = slope(new)
            error = jnp.linalg.norm(dt * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72) / tolerance
            t, y, k1 = lax.cond(error <= 1, lambda: (t + dt, new, k4), lambda: (t, y, k1))
            return t, y, k1, dt * jnp.clip(0.9 * error ** (-1 / 3), 0.2, 5)

        return lax.while_loop(lambda state: state[0] < end, step, (0.0, start, slope(start), 0.1))[1]

    rng = np.random.default_rng(seed)
    return integrate, (uniform(rng, 2, low=0.3, high=1.2), uniform(rng, low=0.1, high=0.5))


def burgers_spectral(seed: int) -> Program:
    """Viscous Burgers' equation on a ring, with an integrating factor and the two-thirds rule."""
    points, dt, viscosity = 128, 0.005, 0.05

    def integrate(u):
        k = jnp.fft.rfftfreq(points, 1 / points)
        decay = jnp.exp(-viscosity * k**2 * dt)

        def step(_, spectrum):
            advection = -0.5j * k * jnp.fft.rfft(jnp.fft.irfft(spectrum) ** 2)
            return decay * (spectrum + dt * jnp.where(k < points / 3, advection, 0))

        return jnp.fft.irfft(lax.fori_loop(0, 40, step, jnp.fft.rfft(u)))

    rng = np.random.default_rng(seed)
    x = np.linspace(0, 2 * np.pi, points, endpoint=False)
    u = sum(np.sin(mode * x + rng.uniform(0, 2 * np.pi)) / mode for mode in (1, 2, 3))
    return integrate, (u.astype(np.float32),)


def heat_stencil(seed: int) -> Program:
    def diffuse(temperature, source):
        def step(_, u):
            laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            return u.at[1:-1, 1:-1].add(0.2 * laplacian + source)

        return lax.fori_loop(0, 30, step, jnp.pad(temperature, 1))

    rng = np.random.default_rng(seed)
    return diffuse, (uniform(rng, 24, 24, high=100), uniform(rng, 24, 24, high=0.1))


def n_body(seed: int) -> Program:
    """Leapfrog steps under softened gravity, and the energy after them."""
    dt = 0.01

    def simulate(positions, velocities, masses):
        def potential(x):
            squared = jnp.sum((x[:, None] - x) ** 2, -1) + 0.1
            return -jnp.triu(jnp.outer(masses, masses) * lax.rsqrt(squared), 1).sum()

        def step(state, _):
            x, v = state
            x += dt / 2 * v
            v -= dt * jax.grad(potential)(x) / masses[:, None]
            return (x + dt / 2 * v, v), None

        (x, v), _ = lax.scan(step, (positions, velocities), length=20)
        return x, v, potential(x) + masses @ jnp.sum(v**2, -1) / 2

    rng = np.random.default_rng(seed)
    return simulate, (normal(rng, 16, 3), normal(rng, 16, 3, scale=0.3), uniform(rng, 16, low=0.05, high=0.2))


def volume_rendering(seed: int) -> Program:
    """Rays through a cloud of Gaussian blobs, composited as in NeRF."""

    def render(directions, centres, colours):
        depths, spacing = jnp.linspace(1, 5, 24, retstep=True)
        directions = directions / jnp.linalg.norm(directions, axis=-1, keepdims=True)
        points = directions[:, None] * depths[:, None]
        densities = 3 * jnp.exp(-2 * jnp.sum((points[:, :, None] - centres) ** 2, -1))
        density = densities.sum(-1)
        colour = densities @ colours / (density[..., None] + 1e-6)
        opacity = -jnp.expm1(-density * spacing)
        clear = jnp.cumprod(jnp.pad(1 - opacity[:, :-1], ((0, 0), (1, 0)), constant_values=1), -1)
        shares = opacity * clear
        return jnp.sum(shares[..., None] * colour, 1) ** (1 / 2.2), shares @ depths

    rng = np.random.default_rng(seed)
    ahead = np.array([0, 0, 1], np.float32)
    scene = 3 * ahead + normal(rng, 5, 3, scale=0.6), uniform(rng, 5, 3)
    return render, (ahead + normal(rng, 36, 3, scale=0.15), *scene)


BUILDERS = (predator_prey_rk4, pendulum_adaptive, burgers_spectral, heat_stencil, n_body, volume_rendering)
