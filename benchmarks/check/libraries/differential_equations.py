"""Differential equations in Diffrax, over times short enough for a few steps."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jax import Array
from programs.inputs import Program, normal, uniform


def diffrax_adaptive_predator_prey(seed: int) -> Program:
    def field(t: Array, y: Array, rates: Array) -> Array:
        prey, predators = y
        meetings = prey * predators
        return jnp.stack([rates[0] * prey - rates[1] * meetings, rates[2] * meetings - rates[3] * predators])

    def solve(start: Array, rates: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            t0=0,
            t1=1,
            dt0=0.2,
            y0=start,
            args=rates,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 1, 3)),
            stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-5),
            max_steps=16,
        ).ys

    rng = np.random.default_rng(seed)
    return solve, (uniform(rng, 2, 8, low=0.5, high=2), uniform(rng, 4, low=0.5, high=1))


def diffrax_neural_ode_gradient(seed: int) -> Program:
    @eqx.filter_value_and_grad
    def loss(network: eqx.nn.MLP, start: Array, target: Array) -> Array:
        term = diffrax.ODETerm(lambda t, y, args: network(y))
        solution = diffrax.diffeqsolve(term, diffrax.Heun(), 0, 1, 0.5, start, max_steps=2)
        return jnp.mean((solution.ys[-1] - target) ** 2)

    rng = np.random.default_rng(seed)
    network = eqx.nn.MLP(8, 8, 16, 1, jax.nn.softplus, key=jax.random.key(seed))
    return loss, (network, normal(rng, 8), normal(rng, 8))


def diffrax_implicit_reaction_diffusion(seed: int) -> Program:
    def field(t: Array, u: Array, args: None) -> Array:
        return 4 * (jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1)) + u * (1 - u)

    def solve(start: Array) -> Array:
        solver = diffrax.ImplicitEuler(root_finder=optx.Newton(rtol=1e-3, atol=1e-3))
        return diffrax.diffeqsolve(diffrax.ODETerm(field), solver, 0, 0.25, 0.125, start, max_steps=4).ys

    return solve, (uniform(np.random.default_rng(seed), 8),)


def diffrax_ornstein_uhlenbeck(seed: int) -> Program:
    def solve(start: Array, mixing: Array, key: Array) -> Array:
        noise = diffrax.VirtualBrownianTree(0, 1, tol=0.2, shape=(4,), key=key)
        drift = diffrax.ODETerm(lambda t, y, args: -y)
        terms = diffrax.MultiTerm(drift, diffrax.ControlTerm(lambda t, y, args: mixing, noise))
        return diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, 0.5, start, max_steps=4).ys

    rng = np.random.default_rng(seed)
    return solve, (normal(rng, 8), normal(rng, 8, 4, scale=0.3), jax.random.key(seed))


BUILDERS = (
    diffrax_adaptive_predator_prey,
    diffrax_neural_ode_gradient,
    diffrax_implicit_reaction_diffusion,
    diffrax_ornstein_uhlenbeck,
)
