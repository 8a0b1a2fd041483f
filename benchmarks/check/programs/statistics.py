"""Estimation, regression and clustering."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg, special, stats

from .inputs import Program, integers, normal, uniform


def correlated(rng: np.random.Generator, samples: int, features: int) -> np.ndarray:
    rotation, _ = np.linalg.qr(rng.normal(size=(features, features)))
    latent = rng.normal(size=(samples, features)) * 3 * 0.75 ** np.arange(features)
    return (latent @ rotation + rng.normal(size=features)).astype(np.float32)


def blobs(rng: np.random.Generator, samples: int, clusters: int, features: int) -> np.ndarray:
    centres = normal(rng, clusters, features, scale=3)
    return centres[np.arange(samples) % clusters] + normal(rng, samples, features)


def kalman_filter(seed: int) -> Program:
    """Tracks a point of nearly constant velocity in the plane."""

    def run(dynamics, sensor, process_noise, sensor_noise, observations):
        def step(state, observation):
            mean, covariance = state
            mean, covariance = dynamics @ mean, dynamics @ covariance @ dynamics.T + process_noise
            innovation = sensor @ covariance @ sensor.T + sensor_noise
            gain = jnp.linalg.solve(innovation, sensor @ covariance).T
            likelihood = stats.multivariate_normal.logpdf(observation, sensor @ mean, innovation)
            mean += gain @ (observation - sensor @ mean)
            return (mean, covariance - gain @ innovation @ gain.T), (mean, likelihood)

        (_, covariance), (means, likelihoods) = lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)
        return means, covariance, likelihoods.sum()

    rng = np.random.default_rng(seed)
    model = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.01 * np.eye(4), 0.25 * np.eye(2)
    track = np.cumsum(0.1 + normal(rng, 15, 2, scale=0.1), 0) + normal(rng, 15, 2, scale=0.5)
    return run, (*(matrix.astype(np.float32) for matrix in model), track)


def pca_eigh(seed: int) -> Program:
    def pca(data):
        variances, axes = jnp.linalg.eigh(jnp.cov(data, rowvar=False))
        components = axes[:, ::-1][:, :3]
        return (data - data.mean(0)) @ components, components, variances[::-1] / variances.sum()

    return pca, (correlated(np.random.default_rng(seed), 100, 10),)


def pca_svd(seed: int) -> Program:
    def pca(data):
        mean = data.mean(0)
        u, s, vt = jnp.linalg.svd(data - mean, full_matrices=False)
        scores = u[:, :4] * s[:4]
        return scores, s**2 / (len(data) - 1), scores @ vt[:4] + mean

    return pca, (correlated(np.random.default_rng(seed), 60, 12),)


def gaussian_process(seed: int) -> Program:
    def posterior(x, y, queries, length):
        def kernel(a, b):
            return jnp.exp(-0.5 * ((a[:, None] - b) / length) ** 2)

        factor = jnp.linalg.cholesky(kernel(x, x) + 0.05 * jnp.eye(len(x)))
        alpha = linalg.cho_solve((factor, True), y)
        cross = kernel(x, queries)
        whitened = linalg.solve_triangular(factor, cross, lower=True)
        evidence = -y @ alpha / 2 - jnp.log(jnp.diag(factor)).sum() - len(x) / 2 * jnp.log(2 * jnp.pi)
        return cross.T @ alpha, 1 - (whitened**2).sum(0), evidence

    rng = np.random.default_rng(seed)
    x = uniform(rng, 32, low=-3, high=3)
    y = np.sin(2 * x) + normal(rng, 32, scale=0.2)
    return posterior, (x, y, np.linspace(-3, 3, 20, dtype=np.float32), np.array(0.7, np.float32))


def least_squares_qr(seed: int) -> Program:
    def fit(features, y):
        design = jnp.column_stack([jnp.ones(len(y)), features])
        q, r = jnp.linalg.qr(design)
        coefficients = linalg.solve_triangular(r, q.T @ y)
        residuals = y - design @ coefficients
        return coefficients, residuals, 1 - residuals.var() / y.var()

    rng = np.random.default_rng(seed)
    features = correlated(rng, 80, 7)
    return fit, (features, features @ normal(rng, 7) + normal(rng, 80, scale=0.5))


def poisson_regression(seed: int) -> Program:
    """Newton's method on the likelihood, with Wald's p-values."""

    def fit(features, counts):
        def loss(w):
            return -stats.poisson.logpmf(counts, jnp.exp(features @ w)).sum()

        def newton(_, w):
            return w - jnp.linalg.solve(jax.hessian(loss)(w), jax.grad(loss)(w))

        w = lax.fori_loop(0, 5, newton, jnp.zeros(features.shape[1]))
        errors = jnp.sqrt(jnp.diag(jnp.linalg.inv(jax.hessian(loss)(w))))
        return w, special.erfc(jnp.abs(w / errors) / 2**0.5), loss(w)

    rng = np.random.default_rng(seed)
    features = normal(rng, 80, 4)
    return fit, (features, rng.poisson(np.exp(features @ normal(rng, 4, scale=0.25))).astype(np.float32))


def k_means(seed: int) -> Program:
    clusters = 4

    def cluster(points):
        def step(centres, _):
            distances = jnp.sum((points[:, None] - centres) ** 2, -1)
            labels = distances.argmin(1)
            sizes = jnp.bincount(labels, length=clusters)
            sums = jnp.zeros_like(centres).at[labels].add(points)
            return sums / jnp.maximum(sizes, 1)[:, None], (labels, distances.min(1).sum())

        centres, (labels, inertia) = lax.scan(step, points[:clusters], length=8)
        return centres, labels[-1], inertia

    return cluster, (blobs(np.random.default_rng(seed), 160, clusters, 3),)


def gaussian_mixture(seed: int) -> Program:
    """Expectation-maximisation with diagonal covariances."""

    def fit(points):
        def step(state, _):
            shares, means, variances = state
            joint = jnp.log(shares) + stats.norm.logpdf(points[:, None], means, jnp.sqrt(variances)).sum(-1)
            evidence = special.logsumexp(joint, axis=1, keepdims=True)
            membership = jnp.exp(joint - evidence)
            sizes = membership.sum(0)
            means = membership.T @ points / sizes[:, None]
            variances = jnp.einsum("nk,nkd->kd", membership, (points[:, None] - means) ** 2) / sizes[:, None]
            return (sizes / len(points), means, variances + 1e-6), evidence.mean()

        return lax.scan(step, (jnp.ones(3) / 3, points[:3], jnp.ones((3, 2))), length=6)

    return fit, (blobs(np.random.default_rng(seed), 120, 3, 2),)


def topic_model(seed: int) -> Program:
    """The variational E-step of latent Dirichlet allocation."""

    def expected_log(concentration):
        return special.digamma(concentration) - special.digamma(concentration.sum(-1, keepdims=True))

    def infer(topics, counts):
        words = jnp.exp(expected_log(topics))

        def update(_, gamma):
            shares = jnp.exp(expected_log(gamma))
            return 0.2 + shares * ((counts / (shares @ words)) @ words.T)

        gamma = lax.fori_loop(0, 10, update, jnp.ones((len(counts), len(topics))))
        return gamma, special.gammaln(gamma).sum(-1) - special.gammaln(gamma.sum(-1))

    rng = np.random.default_rng(seed)
    return infer, (uniform(rng, 5, 60, low=0.3, high=8), integers(rng, 12, 60, below=4))


BUILDERS = (
    kalman_filter,
    pca_eigh,
    pca_svd,
    gaussian_process,
    least_squares_qr,
    poisson_regression,
    k_means,
    gaussian_mixture,
    topic_model,
)
