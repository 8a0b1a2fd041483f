"""Linear systems in Lineax, and nonlinear ones in Optimistix."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import optimistix as optx
from jax import Array
from programs.inputs import Program, normal, positive_definite, uniform, weights


def lineax_conjugate_gradients(seed: int) -> Program:
    def solve(matrix: Array, vector: Array) -> Array:
        shape = jax.eval_shape(lambda: vector)
        ridge = lx.FunctionLinearOperator(lambda x: matrix @ x + 2 * x, shape, lx.positive_semidefinite_tag)
        return lx.linear_solve(ridge, vector, lx.CG(rtol=1e-3, atol=1e-3)).value

    rng = np.random.default_rng(seed)
    return solve, (positive_definite(rng, 16), normal(rng, 16))


def lineax_least_squares_gradient(seed: int) -> Program:
    def loss(matrix: Array, vector: Array) -> Array:
        return jnp.sum(lx.linear_solve(lx.MatrixLinearOperator(matrix), vector, lx.QR()).value ** 2)

    rng = np.random.default_rng(seed)
    return jax.value_and_grad(loss, (0, 1)), (normal(rng, 24, 8), normal(rng, 24))


def lineax_tridiagonal_heat_step(seed: int) -> Program:
    def step(conductance: Array, temperatures: Array) -> Array:
        diagonal = 1 + jnp.pad(conductance, (1, 0)) + jnp.pad(conductance, (0, 1))
        operator = lx.TridiagonalLinearOperator(diagonal, -conductance, -conductance)
        return jax.vmap(lambda each: lx.linear_solve(operator, each).value)(temperatures)

    rng = np.random.default_rng(seed)
    return step, (uniform(rng, 7, low=0.5, high=2), normal(rng, 4, 8))


def optimistix_curve_fit(seed: int) -> Program:
    def residuals(params: Array, data: tuple[Array, Array]) -> Array:
        times, observed = data
        return params[0] * jnp.exp(-params[1] * times) - observed

    def fit(start: Array, times: Array, observed: Array) -> Array:
        solver = optx.LevenbergMarquardt(rtol=1e-2, atol=1e-2)
        return optx.least_squares(residuals, solver, start, (times, observed), max_steps=4, throw=False).value

    rng = np.random.default_rng(seed)
    times = uniform(rng, 16, high=3)
    return fit, (uniform(rng, 2, low=1, high=2), times, 2 * np.exp(-times) + normal(rng, 16, scale=0.02))


def optimistix_equilibrium_gradient(seed: int) -> Program:
    """The gradient comes from the implicit function theorem."""

    def residual(z: Array, args: tuple[Array, Array]) -> Array:
        coupling, x = args
        return jnp.tanh(coupling @ z + x) - z

    def loss(coupling: Array, x: Array) -> Array:
        solver = optx.Newton(rtol=1e-3, atol=1e-3)
        return optx.root_find(residual, solver, jnp.zeros_like(x), (coupling, x), max_steps=16).value.sum()

    rng = np.random.default_rng(seed)
    return jax.value_and_grad(loss), (0.3 * weights(rng, 8, 8), normal(rng, 8))


def optimistix_bfgs(seed: int) -> Program:
    def energy(y: Array, matrix: Array) -> Array:
        return 0.5 * y @ matrix @ y + jax.nn.logsumexp(y)

    def minimise(start: Array, matrix: Array) -> Array:
        return optx.minimise(energy, optx.BFGS(1e-3, 1e-3), start, matrix, max_steps=4, throw=False).value

    rng = np.random.default_rng(seed)
    return minimise, (normal(rng, 8), positive_definite(rng, 8))


BUILDERS = (
    lineax_conjugate_gradients,
    lineax_least_squares_gradient,
    lineax_tridiagonal_heat_step,
    optimistix_curve_fit,
    optimistix_equilibrium_gradient,
    optimistix_bfgs,
)
