"""The checks for backend-defined bits pass NumPy's generator, and each fails a fault of its own kind."""

import numpy as np
import pytest
from jax import lax, random
from support import failed_checks, observe

from jax_conformance.suites.random import _quality as quality
from jax_conformance.suites.random import backend_defined

UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]


def fair(shape, dtype="uint32", seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def rarely(shape, chance):
    return np.random.default_rng(1).random(shape) < chance


def failing(measures):
    return {measure.check for measure in measures if not measure.ok}


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_numpy_passes_over_twenty_seeds(dtype):
    for seed in range(20):
        draws = fair((17, 1 + 9 * seed), dtype, seed)
        assert not failing([*quality.looks_random(draws), quality.balance(draws), quality.moves_past(draws)])


def test_chance_repeats_in_a_long_draw_pass():
    words, _ = quality.no_reuse(fair(1_000_000))
    assert 50 < words.error <= words.tolerance


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_a_bit_set_in_51_and_a_half_percent_of_draws_fails(dtype):
    draw, bit = fair(backend_defined.UNALIGNED, dtype), 8 * np.dtype(dtype).itemsize - 2
    draw |= rarely(draw.shape, 0.03).astype(dtype) << bit
    measure = quality.balance(draw.ravel())
    assert not measure.ok
    assert measure.detail.startswith(f"at [{bit}]")


@pytest.mark.parametrize("lag", [1, 4, 128, 509])
def test_a_bit_that_copies_an_earlier_one_now_and_then_fails(lag):
    flat = fair(backend_defined.UNALIGNED).ravel()
    flat[lag:] ^= (flat[lag:] ^ flat[:-lag]) & rarely(flat.size - lag, 0.04)
    measure = quality.serial(flat.reshape(backend_defined.UNALIGNED))
    assert not measure.ok
    assert f"bit 0 is correlated at a lag of {lag}" in measure.detail


def test_two_equal_bits_in_each_word_fail():
    draw = fair(20_000)
    draw ^= (draw ^ draw >> 13) & 1
    assert failing(quality.looks_random(draw)) == {"autocorrelation"}


def test_one_block_used_twice_fails():
    draw = fair(100_000)
    draw[-4:] = draw[60:64]
    assert failing(quality.no_reuse(draw)) == {"repeated-pairs"}
    assert "at [99996] repeats [60]" in list(quality.no_reuse(draw))[1].detail


def test_words_used_twice_in_another_order_fail():
    draw = fair(10_000)
    draw[-30:] = draw[:30][::-1]
    assert failing(quality.no_reuse(draw)) == {"repeated-words"}


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_a_state_that_is_one_element_short_fails(dtype):
    stream, size = fair(20_000, dtype), 1000

    def draws(advance):
        return np.array([stream[step * advance :][:size] for step in range(17)])

    assert quality.moves_past(draws(size)).ok
    assert not quality.moves_past(draws(size - 1)).ok


def with_generator(monkeypatch, spoil):
    sound = lax.rng_bit_generator
    monkeypatch.setattr(lax, "rng_bit_generator", lambda state, *args: spoil(sound, state, *args))


def test_a_generator_that_forgets_its_last_block_fails(monkeypatch):
    def rounds_down(sound, state, shape, *args):
        return sound(state, (shape[0] // 4 * 4,), *args)[0], sound(state, shape, *args)[1]

    with_generator(monkeypatch, rounds_down)
    harness = backend_defined.successive_draws.build("uint8", "philox", (7,))
    assert "state-advance" in failed_checks(observe(harness, dtype="uint8"))


def test_a_generator_that_keeps_its_state_fails(monkeypatch):
    with_generator(monkeypatch, lambda sound, state, *args: (state, sound(state, *args)[1]))
    harness = backend_defined.successive_draws.build("uint32", "default", ())
    assert {"state-changes", "state-advance"} <= failed_checks(observe(harness, dtype="uint32"))


def test_a_generator_that_ignores_a_word_of_its_key_fails(monkeypatch):
    sound = random.bits

    def bits(key, *args):
        data = random.key_data(key).at[3].set(0)
        return sound(random.wrap_key_data(data, impl="rbg"), *args)

    monkeypatch.setattr(random, "bits", bits)
    harness = backend_defined.bits_of_related_keys.build("uint32", "rbg", "one_word", ())
    assert "repeated-words" in failed_checks(observe(harness, dtype="uint32"))


@pytest.mark.parametrize(
    ("declaration", "arguments", "check"),
    [
        (backend_defined.bits_under_vmap, ("rbg",), "vmap"),
        (backend_defined.carried_through_scan, ("unsafe_rbg", "typed"), "scan"),
        (backend_defined.twice_from_one_state, ("uint32", "default", (3,)), "same-state"),
    ],
)
def test_two_ways_that_disagree_fail(declaration, arguments, check):
    harness = declaration.build(*arguments)
    args = harness.inputs["random"](np.random.default_rng(0))
    first, second = (fair(harness.returns[0].shape, seed=seed) for seed in range(2))
    same, other = [first] * len(harness.returns), [second] + [first] * (len(harness.returns) - 1)
    if check == "same-state":
        same, other = [(first, first)] * 2, [(second, first), (first, first)]
    assert not failing(harness.check(args, same))
    assert failing(harness.check(args, other)) == {check}


@pytest.mark.parametrize("dtype", ["uint8", "uint32"])
def test_a_byte_that_never_takes_one_value_fails(dtype):
    draw = fair(backend_defined.UNALIGNED, dtype)
    draw[draw & 255 == 255] -= 255
    assert failing(quality.looks_random(draw)) == {"byte-values"}
