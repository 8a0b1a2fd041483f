"""The references against published answers, and the exact checks against slightly wrong outputs."""

import importlib
import pkgutil
import re
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from support import failed_checks, observe

from jax_conformance.harness.model.settings import Selection
from jax_conformance.harness.runs.plan import plan
from jax_conformance.harness.semantics.rules import generators as host
from jax_conformance.suites.random import bits, collisions, keys, sharding
from jax_conformance.suites.random._keys import BITS, BLOCK, FOLD_IN, SAMPLER, SEEDING, SPLIT, identical
from jax_conformance.suites.random._mesh import folded_shards, shard_of

PI = "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 082efa98 ec4e6c89"
ZEROS, ONES = "0 " * 8, "ffffffff " * 8
# Random123's known answers (D. E. Shaw Research). The counter's words come first, and then the key's.
KNOWN_ANSWERS = [
    ("threefry2x32", ZEROS, "6b200159 99ba4efe"),
    ("threefry2x32", ONES, "1cb996fc bb002be7"),
    ("threefry2x32", PI, "c4923a9c 483df7a0"),
    ("threefry4x32", ZEROS, "9c6ca96a e17eae66 fc10ecd4 5256a7d8"),
    ("threefry4x32", ONES, "2a881696 57012287 f6c7446e a16a6732"),
    ("threefry4x32", PI, "59cd1dbb b8879579 86b5d00c ac8b6d84"),
    ("philox2x32", ZEROS, "ff1dae59 6cd10df2"),
    ("philox2x32", ONES, "2c3f628b ab4fd7ad"),
    ("philox2x32", PI, "dd7ce038 f62a4c12"),
    ("philox4x32", ZEROS, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("philox4x32", ONES, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    ("philox4x32", PI, "d16cfe09 94fdcceb 5001e420 24126ea1"),
]
KEY = np.array([0x01234567, 0x89ABCDEF, 3, 4], np.uint32)


def words(text):
    return [int(word, 16) for word in text.split()]


def failing(measures):
    return {measure.check: measure.detail for measure in measures if not measure.ok}


@pytest.mark.parametrize(("impl", "given", "answer"), KNOWN_ANSWERS)
def test_block_functions_give_the_published_answers(impl, given, answer):
    size = host.GENERATORS[impl].block_words
    counter, key = words(given)[:size], words(given)[size : size + host.KEY_WORDS[impl]]
    assert host.block(impl, key, counter).tolist() == words(answer)


@pytest.mark.parametrize("impl", host.GENERATORS)
def test_a_long_draw_agrees_with_single_blocks(impl):
    key = KEY[: host.KEY_WORDS[impl]]
    drawn = host.random_bits(impl, key, 32, (3, 11_000)).ravel()
    for position in (0, 16_383, 16_384, 32_999):
        counter = [0, position, 0, 0][: host.GENERATORS[impl].block_words]
        assert drawn[position] == np.bitwise_xor.reduce(host.block(impl, key, counter))


@cache
def standard_cases():
    return plan(Selection(only=["random"]))


def test_every_generator_in_jax_has_a_harness():
    kernels = importlib.import_module("jax.experimental.pallas.ops.tpu.random")
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        importlib.import_module(module.name)
    with pytest.raises(ValueError, match="one of") as refusal:
        random.key(0, impl="?")
    listed = re.findall(r'"([a-z]\w*)"', str(refusal.value))
    covered = {case.params.get("impl") for case in standard_cases() if case.primitive == "bits"}
    # The hardware generator's keys are made by to_pallas_key, and its cases have no `impl`.
    assert any(case.aspect == "hardware" for case in standard_cases())
    assert "threefry2x32" in listed
    assert set(listed) <= covered | {"pallas_tpu"}


@pytest.mark.parametrize("impl", host.GENERATORS)
def test_every_counter_based_generator_is_checked_in_every_layer(impl):
    cases = [case for case in standard_cases() if case.params.get("impl") == impl]
    assert {case.primitive for case in cases} >= {"key", "key_data", "split", "fold_in", "bits"}
    assert {case.variant for case in cases} >= {"jit", "eager", "vmap", "sharded"}


def test_a_failure_gives_the_first_index():
    right = np.arange(12, dtype=np.uint16).reshape(3, 4)
    wrong = right.copy()
    wrong[1, 2] ^= 1
    wrong[2, 0] ^= 0x8000
    detail = "at [1, 2] (the first to differ): observed 0x0007, expected 0x0006 (2 of 12 are off)"
    assert identical(BITS, wrong, right).detail == detail


def test_the_last_bit_of_a_wide_value_counts():
    assert not identical(BITS, np.uint64(2**64 - 1), np.uint64(2**64 - 2)).ok


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_the_range_of_seeds_and_folds_has_both_ends(dtype):
    values = keys.whole_range(np.random.default_rng(0), dtype, 1031).tolist()
    assert {np.iinfo(dtype).min, 0, 2**24 + 1, np.iinfo(dtype).max} <= set(values)


@cache
def all_layers():
    harness = bits.layers.build("philox2x32", "typed")
    args = harness.inputs["random"](np.random.default_rng(0))
    return harness, args, jax.jit(harness.fn)(*args)


@pytest.mark.parametrize(
    ("spoiled", "blamed"),
    [
        ([], []),
        ([0], [SEEDING]),
        ([1, 2], [SPLIT]),
        ([2, 3, 4], [FOLD_IN]),
        ([3, 4], [BITS]),
        ([4], [SAMPLER]),
        ([0, 1, 2, 3, 4], [BLOCK]),
    ],
)
def test_only_the_first_layer_that_differs_is_blamed(spoiled, blamed):
    harness, args, outputs = all_layers()
    outputs = [np.array(output) for output in outputs]
    for position in spoiled:
        outputs[position].view(np.uint32).flat[-1] ^= 1
    assert list(failing(harness.check(args, outputs))) == blamed


@pytest.mark.parametrize("impl", ["threefry4x32", "philox4x32"])
def test_an_earlier_stream_is_told_from_wrong_bits(impl):
    key = KEY[: host.KEY_WORDS[impl]]
    current, earlier = host.random_bits(impl, key, 64, (9,)), host.earlier_wide_bits(impl, key, (9,))
    assert not failing(bits.judge_bits(impl, key, current, True))
    assert list(failing(bits.judge_bits(impl, key, earlier, True))) == ["stream"]
    current[8] ^= 1
    earlier[8] ^= 1
    assert list(failing(bits.judge_bits(impl, key, current, True))) == [BITS]
    assert failing(bits.judge_bits(impl, key, earlier, True))[BITS].startswith("at [8]")


def one_bit_off(harness, position):
    """The harness, with the last element of one output wrong in its lowest bit."""

    def fn(*args):
        outputs, structure = jax.tree.flatten(harness.fn(*args))
        output = outputs[position]
        last = (jnp.arange(output.size) == output.size - 1).reshape(output.shape)
        outputs[position] = output ^ last.astype(output.dtype)
        return structure.unflatten(outputs)

    return replace(harness, fn=fn, inputs=dict([next(iter(harness.inputs.items()))]))


ON_MESH = {"variant": "sharded", "layout": "xy"}


@pytest.mark.parametrize(
    ("declaration", "arguments", "position", "axes", "check"),
    [
        (keys.seeding, ("key", "int32", "rbg"), 0, {}, SEEDING),
        (keys.seeding_with_python_integers, ("int32", "threefry2x32"), 0, {}, SEEDING),
        (keys.split, ("philox2x32", (3,)), 0, {}, SPLIT),
        (keys.fold_in, ("int32", "philox2x32", "loop"), 0, {}, FOLD_IN),
        (bits.block_function, ((), (2,)), 1, {}, BLOCK),
        (bits.hash_of_counts, ((3,),), 0, {}, BLOCK),
        (bits.bits, ("uint8", "threefry2x32", (3,), False), 0, {}, BITS),
        (bits.carried_through_scan, ("philox2x32",), 0, {}, SPLIT),
        (bits.from_seed_to_bits, ("philox2x32",), 3, {}, BITS),
        (sharding.bits, ("uint32", "threefry2x32", (2, 4)), 0, ON_MESH, BITS),
        (sharding.bits_of_sharded_keys, ("threefry2x32",), 0, ON_MESH, BITS),
        (sharding.derivation, ("threefry2x32",), 1, ON_MESH, SPLIT),
        (sharding.state_advance, ("uint32", "default"), 0, ON_MESH, "single-device"),
    ],
)
def test_one_wrong_bit_fails_its_layer(declaration, arguments, position, axes, check):
    harness = one_bit_off(declaration.build(*arguments), position)
    assert failed_checks(observe(harness, dtype="uint32", **axes)) == {check}


def test_shards_that_ignore_a_coordinate_fail():
    def draw(shape, data):
        return jax.shard_map(
            lambda data: shard_of("threefry2x32", shape, data, 0, lax.axis_index("y")),
            in_specs=jax.P(),
            out_specs=jax.P("x", "y"),
        )(data)

    observation = observe(folded_shards("threefry2x32", (2, 4), draw), dtype="uint32", **ON_MESH)
    assert failed_checks(observation) == {BITS}


def tree_by(derive, root):
    numbers = range(collisions.CHILDREN)
    children = np.array([derive(root, n) for n in numbers])
    return root, children, np.array([[derive(child, n) for n in numbers] for child in children])


@pytest.mark.parametrize("impl", ["philox2x32", "threefry2x32"])
def test_folds_that_commute_collide_and_sound_ones_do_not(impl):
    root = KEY[: host.KEY_WORDS[impl]]
    sound = tree_by(lambda key, n: host.fold_in(impl, key, n), root)
    commuting = tree_by(lambda key, n: key + host.fold_in(impl, root, n), root)
    assert not failing(collisions.judge_tree(*sound))
    assert "paths [0, 1] and [1, 0]" in failing(collisions.judge_tree(*commuting))["grandchildren"]


def test_a_fold_that_drops_a_bit_gives_equal_children():
    tree = tree_by(lambda key, n: host.fold_in("threefry2x32", key, n % 4), KEY[:2])
    assert "children" in failing(collisions.judge_tree(*tree))
