"""Classic examples of numerical analysis, each set in a small application."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .inputs import grid, integers, normal, uniform


def call_centre():
    """Textbook: Erlang's loss formula with its powers and factorials formed separately."""

    def lost_calls(arrivals, duration):
        load = arrivals * duration
        lines = jnp.arange(31, dtype=load.dtype)
        inverse_factorials = jnp.exp(-jax.scipy.special.gammaln(lines + 1))
        powers = load[:, None] ** lines  # loses: overflow
        terms = powers * inverse_factorials
        blocked = terms[:, -1] / terms.sum(1)
        return arrivals * blocked

    return lost_calls, (uniform(0, 4, 7, 12), uniform(1, 3, 5, 12))


def dominant_mode():
    """Textbook: power iteration without normalisation."""

    def mode(samples, start):
        centred = samples - samples.mean(0)
        scatter = centred.T @ centred

        def step(_, vector):
            image = scatter @ vector  # loses: overflow
            return image * jnp.sign(image[0])

        vector = lax.fori_loop(0, 40, step, start)
        vector = vector / jnp.abs(vector).max()
        return vector @ scatter @ vector / (vector @ vector)

    return mode, (normal(0, 64, 6) * grid(3, 1, 6), normal(1, 6))


def mutual_information():
    """Textbook: 0 log 0 in the entropy of a table with empty cells."""

    def bits(first, second, weights):
        table = jnp.zeros((8, 8), weights.dtype).at[first, second].add(weights)
        joint = table / table.sum()
        independent = joint.sum(1, keepdims=True) * joint.sum(0)
        ratio = joint / independent
        terms = joint * jnp.log(ratio)  # loses: nan
        return terms.sum() / jnp.log(2.0)

    return bits, (integers(0, 8, 100), integers(1, 8, 100), uniform(2, 0.5, 1.5, 100))


def braking_time():
    """Textbook: the smaller root from the quadratic formula."""

    def arrival(position, target, speed, drag, mass):
        distance = target - position
        deceleration = drag / mass
        discriminant = speed**2 - 2 * deceleration * distance
        root = jnp.sqrt(discriminant)
        time = (speed - root) / deceleration  # loses: cancellation
        return time, distance / time

    places = uniform(0, 0, 1, 16), uniform(1, 3, 5, 16)
    return arrival, (*places, uniform(2, 200, 300, 16), uniform(3, 0.01, 0.03, 16), uniform(4, 1, 2, 16))


def inscribed_polygons():
    """Textbook: Archimedes' recurrence for pi, which doubles the sides of a polygon."""

    def circumference(radius):
        def double(_, state):
            sides, length = state
            half = length / 2
            apothem = jnp.sqrt(1 - half**2)
            length = jnp.sqrt(2 - 2 * apothem)  # loses: cancellation
            return 2 * sides, length

        hexagon = jnp.full((), 6, radius.dtype), jnp.ones((), radius.dtype)
        sides, length = lax.fori_loop(0, 11, double, hexagon)
        return radius * sides * length

    return circumference, (uniform(0, 1, 2, 8),)


def zero_order_hold():
    """Textbook: (exp(x) - 1) / x near zero, here in the derivative of its accurate form."""

    def energy(rates, step, drive):
        exponent = -rates * step
        gain = jnp.expm1(exponent) / exponent  # loses: cancellation
        response = step * gain * drive
        power = response**2
        return power.sum()

    return jax.grad(energy), (uniform(0, 1e-4, 1e-3, 16), uniform(1, 1e-3, 2e-3, 16), normal(2, 16, mean=900))


def driven_oscillator():
    """Textbook: a clock kept by adding a small tick to a large time."""

    def simulate(start, tick, stiffness):
        def step(state, _):
            time, position, velocity = state
            force = jnp.cos(time) - stiffness * position
            velocity = velocity + tick * force
            position = position + tick * velocity
            time = time + tick  # loses: absorption
            return (time, position, velocity), None

        rest = jnp.zeros_like(stiffness)
        (_, position, velocity), _ = lax.scan(step, (start, rest, rest), length=1000)
        return position, velocity

    return simulate, (np.array(86400, np.float32), np.array(0.003, np.float32), uniform(0, 2, 6, 4))


def compound_interest():
    """Textbook: compound interest, (1 + i / n) ** n for a large n."""

    def balance(deposit, percent, years, fee):
        periods = 365 * 24 * 60
        rate = percent / 100 / periods
        factor = 1 + rate  # loses: absorption
        growth = factor ** (periods * years)
        return deposit * growth - fee * years

    return balance, (uniform(0, 1e3, 1e4, 8), uniform(1, 1, 3, 8), uniform(2, 10, 30, 8), uniform(3, 1, 5, 8))


def zipf_weights():
    """Textbook: a slowly converging series summed from its largest term down."""

    def head_share(exponents, ranks):
        def add(total, rank):
            term = rank**-exponents
            total = total + term  # loses: absorption
            return total, None

        total, _ = lax.scan(add, jnp.zeros_like(exponents), ranks)
        head = ranks[:5, None] ** -exponents
        return head / total

    return head_share, (uniform(0, 0.8, 1, 4, dtype=np.float16), np.arange(1, 2049, dtype=np.float16))


def hidden_markov():
    """Textbook: the forward algorithm without scaling."""

    def log_likelihood(transition_logits, emission_logits, symbols):
        transitions = jax.nn.softmax(transition_logits)
        emissions = jax.nn.softmax(emission_logits)

        def step(belief, symbol):
            predicted = belief @ transitions
            belief = predicted * emissions[:, symbol]  # loses: underflow
            return belief, None

        belief, _ = lax.scan(step, transitions[0], symbols)
        return jnp.log(belief.sum()) / len(symbols)

    return log_likelihood, (normal(0, 4, 4), normal(1, 4, 12), integers(2, 12, 120))


def molecular_momenta():
    """Textbook: the Euclidean norm of a tiny vector, taken without scaling."""

    def mean_speed(velocities, daltons, drift):
        masses = 1.66054e-27 * daltons
        momenta = masses[:, None] * (velocities - drift)
        magnitudes = jnp.linalg.norm(momenta, axis=1)  # loses: underflow
        total = magnitudes.sum()
        return total / masses.sum()

    return mean_speed, (normal(0, 32, 3, scale=300), uniform(1, 2, 44, 32), normal(2, 3, scale=10))


def polynomial_trend():
    """Textbook: least squares by the normal equations."""

    def fit(times, values, noise):
        design = jnp.vander(times, 6) / noise[:, None]
        target = values / noise
        coefficients = jnp.linalg.solve(design.T @ design, design.T @ target)  # loses: ill-conditioned
        slope = jnp.polyder(coefficients)
        return coefficients, jnp.polyval(slope, times[-1])

    times = grid(0, 1, 40)
    return fit, (times, np.exp(np.sin(4 * times)), uniform(0, 0.5, 1.5, 40))


def quadrature_rule():
    """Textbook: quadrature weights from a Vandermonde system of moments."""

    def rule(angles, width):
        nodes = jnp.sin(angles / 2) ** 2
        powers = jnp.vander(nodes, increasing=True).T
        moments = 1 / jnp.arange(1, len(nodes) + 1, dtype=nodes.dtype)
        weights = jnp.linalg.solve(powers, moments)  # loses: ill-conditioned
        return width * nodes, width * weights

    return rule, (grid(0, np.pi, 12), np.array(2.5, np.float32))


def exponential_fit():
    """Textbook: Lanczos's sum of exponentials, fitted by Gauss-Newton steps."""

    def amplitudes(start, rates, times, signal):
        basis = jnp.exp(-times[:, None] * rates)

        def step(_, logs):
            jacobian = basis * jnp.exp(logs)
            residual = signal - jacobian.sum(1)
            change = jnp.linalg.inv(jacobian.T @ jacobian) @ jacobian.T @ residual  # loses: ill-conditioned
            return logs + 0.5 * change

        return jnp.exp(lax.fori_loop(0, 2, step, jnp.log(start)))

    rates, times = grid(1, 2.5, 4), grid(0, 1.15, 24)
    return amplitudes, (uniform(0, 0.7, 1.4, 4), rates, times, np.exp(-times[:, None] * rates).sum(1))


def orthonormal_features():
    """Textbook: Cholesky QR, which squares the condition number of its columns."""

    def project(points, centres, signal):
        offsets = points[:, None] - centres
        features = jnp.exp(-(offsets**2))
        factor = jnp.linalg.cholesky(features.T @ features)  # loses: ill-conditioned
        basis = jax.scipy.linalg.solve_triangular(factor, features.T, lower=True)
        return basis @ signal

    return project, (grid(-1, 1, 50), grid(-0.55, 0.55, 5), normal(0, 50))


def weakly_coupled_chain():
    """Textbook: the stationary distribution of a nearly uncoupled Markov chain."""

    def occupancy(log_rates, barriers):
        rates = jnp.exp(log_rates - barriers)
        rates = rates * (1 - jnp.eye(len(rates)))
        generator = rates - jnp.diag(rates.sum(1))
        system = generator.T.at[-1].set(1)
        stationary = jnp.linalg.solve(system, jnp.eye(len(rates))[-1])  # loses: ill-conditioned
        return stationary.reshape(2, -1).sum(1)

    wells = np.arange(8) // 4
    return occupancy, (normal(0, 8, 8, scale=0.5), 16 * (wells[:, None] != wells).astype(np.float32))


BUILDERS = [
    call_centre,
    dominant_mode,
    mutual_information,
    braking_time,
    inscribed_polygons,
    zero_order_hold,
    driven_oscillator,
    compound_interest,
    zipf_weights,
    hidden_markov,
    molecular_momenta,
    polynomial_trend,
    quadrature_rule,
    exponential_fit,
    orthonormal_features,
    weakly_coupled_chain,
]
