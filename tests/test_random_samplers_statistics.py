"""The control: NumPy's and SciPy's samplers pass the distribution checks, and slightly biased ones do not."""

import mpmath
import numpy as np
import pytest
from scipy import stats

from jax_conformance import dtypes
from jax_conformance.suites.random._significance import ALPHA
from jax_conformance.suites.random.samplers import discrete, gamma, transforms
from jax_conformance.suites.random.samplers._arguments import fits
from jax_conformance.suites.random.samplers._laws import Integers, Table
from jax_conformance.suites.random.samplers._statistics import count_bounds, judge

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SAMPLERS = transforms.SAMPLERS | gamma.SAMPLERS | discrete.SAMPLERS
INTEGRAL = ("bernoulli", "rademacher", "geometric", "poisson")
SEEDS = 20
SIZE = 2**17
# Where SciPy has no sampler, or one that underflows at the extreme parameters as JAX's does.
OWN = {
    "rademacher": lambda rng, n: rng.choice([-1, 1], n),
    "double_sided_maxwell": lambda rng, n, loc, scale: (
        loc + scale * rng.choice([-1, 1], n) * np.sqrt(rng.chisquare(3, n))
    ),
}


def failed(draws, law, dtype="float32"):
    return {m.check for m in judge(dtypes.widen(dtypes.cast(draws, dtype)), law, dtype) if not m.ok}


def honest(name, parameters, rng, size):
    if name in OWN:
        return OWN[name](rng, size, *parameters)
    if name == "binomial":
        return rng.binomial(int(parameters[0]), parameters[1], size)
    return SAMPLERS[name].law_at(parameters).rvs(size, random_state=rng)


@pytest.mark.parametrize("name", SAMPLERS)
def test_honest_samplers_pass_in_every_region_and_dtype(name):
    sampler = SAMPLERS[name]
    sets = [*sampler.ordinary, *(each for region in sampler.regions.values() for each in region)]
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        dtype = "int64" if name in INTEGRAL else dtypes.FLOAT[seed % 4]
        for parameters in sets:
            if name in INTEGRAL or fits(parameters, dtype):
                draws = honest(name, parameters, rng, 2**14)
                assert not failed(draws, sampler.law_at(parameters), dtype), (seed, dtype, parameters)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sampler_that_takes_the_larger_of_two_draws_one_time_in_ten_fails(name):
    rng, parameters = np.random.default_rng(0), SAMPLERS[name].ordinary[0]
    first, second = (honest(name, parameters, rng, SIZE) for _ in range(2))
    biased = np.where(rng.random(SIZE) < 0.1, np.maximum(first, second), first)
    assert "bulk" in failed(
        biased, SAMPLERS[name].law_at(parameters), "int64" if name in INTEGRAL else "float32"
    )


def with_one(draws, value):
    return np.append(draws[1:], value)


def correlated(draws, rho):
    even, odd = draws[::2], draws[1::2]
    return np.stack([even, rho * even + (1 - rho**2) ** 0.5 * odd], 1).ravel()


# Biases that are seen in 131,072 normal draws, and the check that sees each.
BIASES = {
    "shifted": (lambda z: z + 0.035, "moments"),
    "scaled": (lambda z: z * 1.025, "moments"),
    "skewed": (lambda z: z + 0.016 * (z**2 - 1), "moments"),
    "shifted_in_bulk": (lambda z: z + 0.04, "bulk"),
    "hole": (lambda z: np.where((z > 0) & (z < 0.012), -z, z), "bulk"),
    "clipped": (lambda z: np.minimum(z, 3.25), "tails"),
    "one_wild_draw": (lambda z: with_one(z, 8.8), "outliers"),
    "one_infinity": (lambda z: with_one(z, -np.inf), "outliers"),
    "one_nan": (lambda z: with_one(z, np.nan), "support"),
    "neighbours_correlated": (lambda z: correlated(z, 0.1), "independence"),
    "second_half_repeats": (lambda z: np.tile(z[: SIZE // 2], 2), "independence"),
    "last_part_shifted": (lambda z: z + 0.25 * (np.arange(SIZE) >= SIZE * 31 // 32), "independence"),
}


@pytest.mark.parametrize("bias", BIASES)
def test_each_check_sees_its_documented_bias(bias):
    change, check = BIASES[bias]
    for seed in range(SEEDS):
        assert check in failed(change(np.random.default_rng(seed).standard_normal(SIZE)), stats.norm()), seed


def test_the_rounding_of_the_output_is_allowed_and_no_more():
    law = stats.norm(100, 2)
    draws = law.rvs(SIZE, random_state=0)
    step = dtypes.spacing(100, "bfloat16")
    for rounded in (np.floor(draws / step) * step, np.ceil(draws / step) * step):
        assert not failed(rounded, law, "bfloat16")
        assert "bulk" in failed(rounded, law, "float32")
    assert "bulk" in failed(np.ceil(draws / step + 0.5) * step, law, "bfloat16")


def test_flushed_subnormals_pass():
    draws = np.random.default_rng(0).gamma(0.01, size=SIZE)
    assert not failed(np.where(draws < dtypes.tiny("float32"), 0, draws), stats.gamma(0.01))


def test_discrete_support_excludes_fractions_and_members_of_no_weight():
    law = Table([1, 0, 3])
    draws = np.random.default_rng(0).choice([0, 2], 4096, p=[0.25, 0.75])
    assert not failed(draws, law)
    for stray in (1, 0.5, 3, -1):
        assert "support" in failed(with_one(draws, stray), law)


@pytest.mark.parametrize("count", [1, 7, 10**9, 2**64 - 1])
def test_numpys_integers_pass(count):
    for seed in range(SEEDS):
        draws = np.random.default_rng(seed).integers(0, count, 2**14, np.uint64)
        assert not failed(draws, Integers(count), "uint64")


@pytest.mark.parametrize("p", [1e-9, 1e-3, 0.3])
def test_count_bounds_are_the_exact_binomial_quantiles(p):
    size = 2000
    (fewest,), (most,) = count_bounds(size, np.array([p]), np.array([p]))
    mass = [
        mpmath.binomial(size, k) * mpmath.mpf(p) ** k * (1 - mpmath.mpf(p)) ** (size - k)
        for k in range(size + 1)
    ]
    assert sum(mass[: int(fewest)]) <= ALPHA / 2 < sum(mass[: int(fewest) + 1])
    assert sum(mass[int(most) + 1 :]) <= ALPHA / 2 < sum(mass[int(most) :])
