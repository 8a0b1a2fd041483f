"""The Pallas cases lower for a TPU, and the hardware's checks tell a sound stand-in from faulty ones."""

import pkgutil
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random
from jax.experimental.pallas import tpu as pltpu
from support import failed_checks, observe

from jax_conformance import Requires
from jax_conformance.suites.random import pallas_hardware as hardware
from jax_conformance.suites.random import pallas_software as software
from jax_conformance.suites.random._kernels import interpreted
from jax_conformance.suites.random._keys import BITS, FOLD_IN, SAMPLER

HARDWARE = [
    hardware.seeds,
    hardware.successive_draws,
    hardware.uniform,
    hardware.key_data,
    hardware.fold_in,
    hardware.sample_block,
]
KERNELS = [
    *(case for declaration in HARDWARE for case in declaration.cases("random")),
    *software.threefry_in_a_kernel.cases("random"),
    *(case for case in software.draws.cases("random") if case.params["shape"] == (137, 275)),
    *software.derivation.cases("random"),
]


@pytest.mark.parametrize("case", {c.id: c for c in KERNELS}.values(), ids=lambda case: case.id)
def test_kernels_lower_for_a_tpu(case):
    harness = case.harness()
    pkgutil.resolve_name(harness.requires.api)
    args = next(iter(harness.inputs.values()))(np.random.default_rng(0))
    chip = jax.sharding.AbstractDevice(device_kind="TPU v5 lite", num_cores=1, platform="tpu")
    target = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=chip))
    with target, harness.context(SimpleNamespace(features={"tpu"})):
        exported = jax.export.export(jax.jit(harness.fn), platforms=["tpu"])(*args)
    signature = [(spec.shape, spec.dtype) for spec in jax.tree.leaves(harness.returns)]
    assert [(out.shape, out.dtype.name) for out in exported.out_avals] == signature
    is_plain = case.primitive == "split" and case.params["impl"] == software.THREEFRY
    assert ("tpu_custom_call" in exported.mlir_module()) != is_plain


def test_hardware_cases_are_skipped_without_a_tpu():
    assert "tpu" in observe(hardware.key_data.build(), dtype="uint32").skipped


def scramble(x):
    """MurmurHash3's finaliser, which is quick to compile."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


class Sound:
    """Stands in for the hardware. A kernel is traced in order, so its state can live in this object."""

    def seed(self, *words):
        if jax.dtypes.issubdtype(words[0].dtype, jax.dtypes.prng_key):
            words = random.key_data(words[0])[0]
        self.words, self.used = [word.astype("uint32") for word in words], 0

    def advance(self, size):
        return size

    def counters(self, shape):
        return jnp.arange(np.prod(shape), dtype="uint32").reshape(shape)

    def bits(self, shape, dtype="int32"):
        x = scramble(self.counters(shape) + np.uint32(self.used + 1))
        self.used += self.advance(x.size)
        for word in self.words:
            x = scramble(scramble(x ^ scramble(word + 1)) + word)
        return x.astype(dtype)

    def uniform(self, shape, dtype):
        return (self.bits(shape, "uint32") >> 9).astype(dtype) * 2.0**-23

    def fold_in(self, key, number):
        return random.wrap_key_data(
            scramble(random.key_data(key) + scramble(jnp.uint32(number) + 1)), impl="pallas_tpu"
        )

    def sample_block(self, sampler, key, block, tile, total, index, dtype):
        """JAX's own, whose folds go to `fold_in` above."""
        return REAL.sample_block(sampler, key, block, tile, total, index, dtype=dtype)


class Zeros(Sound):
    def bits(self, shape, dtype="int32"):
        return jnp.zeros(shape, dtype)


class NarrowSeed(Sound):
    def seed(self, *words):
        super().seed(*words)
        self.words = [word & 0xFFFFFF for word in self.words]


class KeepsCounting(Sound):
    def seed(self, *words):
        used = getattr(self, "used", 0)
        super().seed(*words)
        self.used = used


class WholeRegistersOnly(Sound):
    def advance(self, size):
        return size // 1024 * 1024


class RepeatsEachRegister(Sound):
    def counters(self, shape):
        return super().counters(shape) % 1024


class FirstWordOnly(Sound):
    def seed(self, *words):
        super().seed(*words)
        del self.words[1:]


class SwapsKeyWords(Sound):
    def seed(self, *words):
        super().seed(*words)
        self.words = self.words[::-1] if len(words) == 1 else self.words


class SignedFloats(Sound):
    def uniform(self, shape, dtype):
        return (self.bits(shape) >> 9).astype(dtype) * 2.0**-23


class FoldsLowBits(Sound):
    def fold_in(self, key, number):
        return super().fold_in(key, jnp.uint32(number) & 0xFFFF)


class BlocksAsTiles(Sound):
    def sample_block(self, sampler, key, block, tile, total, index, dtype):
        return super().sample_block(sampler, key, block, block, total, index, dtype)


REAL = SimpleNamespace(sample_block=pltpu.sample_block, bits=random.bits, uniform=random.uniform)


CASES = {
    "seeds": (hardware.seeds, "int32", (8, 16)),
    "draws": (hardware.successive_draws, "int32", (13, 200)),
    "stateless": (hardware.uniform, "uniform", "float32", (16, 128)),
    "stateful": (hardware.uniform, "stateful_uniform", "float32", (8, 16)),
    "key_data": (hardware.key_data,),
    "fold_in": (hardware.fold_in, "uint32"),
    "sample_block": (hardware.sample_block, "float32"),
}


def run_on(generator, name, monkeypatch):
    """Runs the very kernels in the interpreter, with `generator` in the place of the hardware."""

    def keyed(kind):
        def sampler(key, shape, dtype):
            if random.key_impl(key) != "pallas_tpu":
                return getattr(REAL, kind)(key, shape, dtype)
            generator.seed(key)
            return getattr(generator, kind)(shape, dtype)

        return sampler

    for target, stand_in in {
        "jax.random.bits": keyed("bits"),
        "jax.random.uniform": keyed("uniform"),
        "jax.random.fold_in": generator.fold_in,
        "jax._src.blocked_sampler.random.fold_in": generator.fold_in,
    }.items():
        monkeypatch.setattr(target, stand_in)
    monkeypatch.setattr(pltpu, "prng_seed", generator.seed)
    monkeypatch.setattr(pltpu, "prng_random_bits", generator.bits)
    monkeypatch.setattr(pltpu, "stateful_bits", generator.bits)
    monkeypatch.setattr(pltpu, "stateful_uniform", generator.uniform)
    monkeypatch.setattr(pltpu, "sample_block", generator.sample_block)
    # The kernels are unrolled, and fewer seeds compile sooner.
    monkeypatch.setattr(hardware, "DISTINCT", 4)
    declaration, *arguments = CASES[name]
    harness = declaration.build(*arguments)
    observation = observe(replace(harness, requires=Requires(), context=interpreted), dtype="uint32")
    assert observation.judged >= len(harness.inputs), observation.failures
    return failed_checks(observation)


@pytest.mark.parametrize("name", CASES)
def test_a_sound_generator_passes(name, monkeypatch):
    assert not run_on(Sound(), name, monkeypatch)


@pytest.mark.parametrize(
    ("name", "generator", "check"),
    [
        ("seeds", Zeros, "balance"),
        ("seeds", NarrowSeed, "repeated-words"),
        ("seeds", KeepsCounting, "same-seed"),
        ("draws", WholeRegistersOnly, "state-advance"),
        ("stateless", RepeatsEachRegister, "serial"),
        ("stateless", SignedFloats, SAMPLER),
        ("stateful", SignedFloats, "support"),
        ("key_data", FirstWordOnly, "repeated-words"),
        ("key_data", SwapsKeyWords, "key_data"),
        ("fold_in", FoldsLowBits, "repeated-words"),
        ("sample_block", BlocksAsTiles, "block-invariance"),
    ],
)
def test_a_faulty_generator_fails(name, generator, check, monkeypatch):
    assert check in run_on(generator(), name, monkeypatch)


@pytest.mark.parametrize(
    ("declaration", "arguments", "check"),
    [
        (software.draws, ("bits", "uint32", software.PHILOX, (3,)), BITS),
        (software.derivation, (software.THREEFRY,), FOLD_IN),
        (software.threefry_in_a_kernel, ("key_data", "uint32", (2,)), "key_data"),
        (software.sample_block, ("uint32", (2, 3), True), BITS),
        (software.to_pallas_key, ("threefry2x32", "raw"), BITS),
    ],
)
def test_a_wrong_bit_from_a_software_kernel_fails(declaration, arguments, check):
    harness = declaration.build(*arguments)

    def fn(*args):
        (*others, last), structure = jax.tree.flatten(harness.fn(*args))
        return structure.unflatten([*others, last.at[(-1,) * last.ndim].add(1)])

    assert failed_checks(observe(replace(harness, fn=fn), dtype="uint32")) == {check}
