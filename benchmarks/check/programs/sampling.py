"""Programs that draw random numbers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.scipy import stats

from .inputs import Program, dense, normal, uniform
from .layers import mlp


def hamiltonian_monte_carlo(seed: int) -> Program:
    """Bayesian logistic regression."""

    def sample(key, start, features, signs):
        def energy(w):
            return w @ w / 2 - jax.nn.log_sigmoid(signs * (features @ w)).sum()

        def leapfrog(_, state):
            w, momentum = state
            w += 0.05 * momentum
            momentum -= 0.1 * jax.grad(energy)(w)
            return w + 0.05 * momentum, momentum

        def transition(w, key):
            momentum_key, accept_key = random.split(key)
            momentum = random.normal(momentum_key, w.shape)
            proposal, final = lax.fori_loop(0, 4, leapfrog, (w, momentum))
            log_ratio = energy(w) - energy(proposal) + (momentum @ momentum - final @ final) / 2
            w = jnp.where(jnp.log(random.uniform(accept_key)) < log_ratio, proposal, w)
            return w, (w, jnp.minimum(1, jnp.exp(log_ratio)))

        return lax.scan(transition, start, random.split(key, 4))[1]

    rng = np.random.default_rng(seed)
    data = normal(rng, 50, 5), np.sign(normal(rng, 50))
    return sample, (random.key(seed), normal(rng, 5, scale=0.3), *data)


def metropolis(seed: int) -> Program:
    """Eight chains for the location and log scale of a Cauchy distribution."""

    def sample(key, starts, data):
        def log_density(theta):
            return (
                stats.cauchy.logpdf(data, theta[0], jnp.exp(theta[1])).sum() + stats.norm.logpdf(theta).sum()
            )

        def transition(state, key):
            move_key, accept_key = random.split(key)
            proposal = state[0] + 0.3 * random.normal(move_key, (2,))
            density = log_density(proposal)
            accept = random.uniform(accept_key) < jnp.exp(density - state[1])
            state = lax.cond(accept, lambda: (proposal, density), lambda: state)
            return state, (state[0], accept)

        def chain(key, start):
            return lax.scan(transition, (start, log_density(start)), random.split(key, 10))[1]

        draws, accepted = jax.vmap(chain)(random.split(key, len(starts)), starts)
        return draws, accepted.mean()

    rng = np.random.default_rng(seed)
    return sample, (random.key(seed), normal(rng, 8, 2, scale=0.5), 1 + normal(rng, 30))


def top_k_sampling(seed: int) -> Program:
    """Temperature, then top-k, then top-p."""

    def sample(key, logits):
        logits, tokens = lax.top_k(logits / 0.8, 40)
        probabilities = jax.nn.softmax(logits)
        logits = jnp.where(jnp.cumsum(probabilities, -1) - probabilities < 0.9, logits, -jnp.inf)
        choice = random.categorical(key, logits)
        rows = jnp.arange(len(logits))
        return tokens[rows, choice], jax.nn.log_softmax(logits)[rows, choice]

    return sample, (random.key(seed), normal(np.random.default_rng(seed), 8, 1000, scale=2))


def diffusion_sampler(seed: int) -> Program:
    steps = 10

    def sample(params, key):
        betas = jnp.linspace(1e-3, 0.2, steps)
        signal = jnp.cumprod(1 - betas)

        def denoise(x, t):
            time = jnp.broadcast_to(jnp.sin(t * 2.0 ** -jnp.arange(4)), (len(x), 4))
            noise = mlp(params, jnp.hstack([x, time]), jax.nn.silu)
            mean = (x - betas[t] / jnp.sqrt(1 - signal[t]) * noise) / jnp.sqrt(1 - betas[t])
            return mean + (t > 0) * jnp.sqrt(betas[t]) * random.normal(random.fold_in(key, t), x.shape), None

        start = random.normal(random.fold_in(key, steps), (32, 2))
        return lax.scan(denoise, start, jnp.arange(steps)[::-1])[0]

    rng = np.random.default_rng(seed)
    return sample, ([dense(rng, 6, 48), dense(rng, 48, 2)], random.key(seed))


def asian_option(seed: int) -> Program:
    """Monte Carlo prices at several strikes, with their standard errors."""
    paths, steps = 512, 24

    def price(key, spot, volatility, strikes):
        shocks = volatility * random.normal(key, (paths, steps)) / steps**0.5
        prices = spot * jnp.exp(jnp.cumsum((0.03 - volatility**2 / 2) / steps + shocks, axis=1))
        payoffs = jnp.exp(-0.03) * jnp.maximum(prices.mean(1)[:, None] - strikes, 0)
        return payoffs.mean(0), payoffs.std(0, ddof=1) / paths**0.5

    rng = np.random.default_rng(seed)
    market = uniform(rng, low=95, high=105), uniform(rng, low=0.15, high=0.4)
    return price, (random.key(seed), *market, np.linspace(90, 110, 5, dtype=np.float32))


BUILDERS = (hamiltonian_monte_carlo, metropolis, top_k_sampling, diffusion_sampler, asian_option)
