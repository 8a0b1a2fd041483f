"""Inference and prediction in NumPyro."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer import NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from programs.inputs import Program, integers, normal, uniform


def regression(x: Array, y: Array) -> None:
    slopes = numpyro.sample("slopes", dist.Normal().expand([x.shape[1]]).to_event(1))
    noise = numpyro.sample("noise", dist.HalfCauchy(1.0))
    with numpyro.plate("data", len(x)):
        numpyro.sample("y", dist.Normal(x @ slopes, noise), obs=y)


def numpyro_variational_step(seed: int) -> Program:
    rng = np.random.default_rng(seed)
    data = normal(rng, 16, 8), normal(rng, 16)
    svi = SVI(regression, AutoNormal(regression), numpyro.optim.Adam(1e-2), Trace_ELBO())
    return svi.update, (svi.init(jax.random.key(seed), *data), *data)


def numpyro_nuts_transition(seed: int) -> Program:
    kernel = NUTS(regression, step_size=0.02, adapt_step_size=False, max_tree_depth=2)

    def transition(state: Any, x: Array, y: Array) -> Any:
        return kernel.sample(state, (x, y), {})

    rng = np.random.default_rng(seed)
    data = normal(rng, 16, 8), normal(rng, 16)
    start = {"slopes": normal(rng, 8, scale=0.1), "noise": normal(rng, scale=0.1)}
    return transition, (kernel.init(jax.random.key(seed), 0, start, data, {}), *data)


def numpyro_prior_predictive(seed: int) -> Program:
    def counts(exposure: Array) -> None:
        rates = numpyro.sample("rates", dist.Gamma(2.0, 1.0).expand([3]).to_event(1))
        with numpyro.plate("sites", len(exposure)):
            group = numpyro.sample("group", dist.Categorical(jnp.array([0.5, 0.3, 0.2])))
            numpyro.sample("count", dist.Poisson(rates[group] * exposure))

    def predict(key: Array, exposure: Array) -> dict[str, Array]:
        return Predictive(counts, num_samples=2, parallel=True)(key, exposure)

    return predict, (jax.random.key(seed), uniform(np.random.default_rng(seed), 8, low=0.2))


def numpyro_gaussian_process_density(seed: int) -> Program:
    def model(x: Array, counts: Array) -> None:
        length = numpyro.sample("length", dist.InverseGamma(3.0, 2.0))
        covariance = jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + 0.1 * jnp.eye(len(x))
        latent = numpyro.sample("latent", dist.MultivariateNormal(covariance_matrix=covariance))
        numpyro.sample("counts", dist.NegativeBinomial2(jnp.exp(latent), 5.0).to_event(1), obs=counts)

    def density(params: dict[str, Array], x: Array, counts: Array) -> Array:
        return log_density(model, (x, counts), {}, params)[0]

    rng = np.random.default_rng(seed)
    params = {"length": uniform(rng, low=0.5), "latent": normal(rng, 8, scale=0.5)}
    return jax.value_and_grad(density), (params, normal(rng, 8), integers(rng, 8, below=6))


BUILDERS = (
    numpyro_variational_step,
    numpyro_nuts_transition,
    numpyro_prior_predictive,
    numpyro_gaussian_process_density,
)
