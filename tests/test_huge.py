"""Cases on huge arrays: their memory, their turns, and what they see. Only cheap thresholds run here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filelock import FileLock, Timeout
from support import failed_checks, observe, statuses

from jax_conformance import Backend, Exact
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.settings import Settings
from jax_conformance.suites._huge import MEMBERS_16, PERIOD, memberwise, places_in
from jax_conformance.suites.random import huge as streams

HUGE = [case for case in every_case() if case.aspect.startswith("huge")]


@pytest.mark.parametrize("case", [each for each in HUGE if "bytes31" in each.id], ids=lambda case: case.id)
def test_a_case_states_more_memory_than_the_compiler_plans(case):
    harness = case.harness()
    args = next(iter(harness.inputs.values()))(np.random.default_rng(0))
    planned = jax.jit(harness.fn).lower(*args).compile().memory_analysis().temp_size_in_bytes
    assert max(planned, 2**31) < harness.requires.memory


def doubling(fn):
    def tables(rng):
        return (rng.standard_normal((PERIOD, 2), np.float32),)

    return memberwise(lambda x: [fn(x)], lambda x: [2 * x], tables, MEMBERS_16, 3, Exact())


def test_one_wrong_member_is_seen_and_named():
    assert failed_checks(observe(doubling(lambda x: 2 * x))) == set()
    failures = observe(doubling(lambda x: (2 * x).at[40_000, 1].set(jnp.nan))).failures
    assert {each.check for each in failures} == {"members"} and "from 40,000 on" in failures[0].message
    assert "values-0" in failed_checks(observe(doubling(lambda x: 2 * x[jnp.arange(len(x)) % 2**16])))


@pytest.mark.parametrize(
    ("place", "check"),
    [
        (lambda i: i % (65535 * 256), "period"),
        (lambda i: jnp.where(i % 4096 == 1000, i - 1, i), "neighbours"),
    ],
)
def test_a_stream_that_repeats_anywhere_is_seen(monkeypatch, place, check):
    def draw(key, shape):
        return jax.random.bits(key, shape)[place(jnp.arange(shape[0]))]

    monkeypatch.setitem(streams.LAWS, "bits", (draw, streams.LAWS["bits"][1]))
    (case,) = (each for each in HUGE if each.id.startswith("random.bits.huge-law.uint32.impl-rbg.past-elem"))
    assert failed_checks(observe(case.harness())) == {check}


def test_a_device_with_too_little_memory_skips_but_compiles():
    small, harness = Backend(), doubling(lambda x: 2 * x)
    small.memory = harness.requires.memory - 1
    assert observe(harness, small).skipped.endswith("GB of memory")
    assert observe(harness, small, compile_only=True).compiled_only


def test_a_skip_for_memory_is_said_and_a_resumed_run_tries_again(cli, tmp_path):
    backend = tmp_path / "small.py"
    source = "from jax_conformance import Backend\nclass Small(Backend):\n    memory = {}\n"
    words = f"--device={backend}:Small", "--only=lax.abs.float32.jit,lax.argmax.huge-batch.*", "--workers=1"
    backend.write_text(source.format(1))
    assert "1 case skipped: too large" in cli(*words, f"--out={tmp_path}/run").stdout
    backend.write_text(source.format(10**9))
    assert cli(*words, "--resume", f"--out={tmp_path}/run").returncode == 0
    assert {status for _, status in statuses(tmp_path / "run").values()} == {"pass"}


def test_only_cases_that_need_much_memory_take_turns(tmp_path):
    worker, other = Worker(Settings(), tmp_path / "worker"), FileLock(tmp_path / "turn", timeout=0)
    worker.backend.memory = 2**40
    with worker.watching_case(2**20), other:
        assert other.is_locked
    with worker.watching_case(2**31), pytest.raises(Timeout):
        other.acquire()


def test_samples_lie_at_the_ends_and_the_thresholds():
    places = places_in(np.random.default_rng(0), length := 2**32 + 2**26, 512)
    assert {0, 2**24, 2**31 - 1, 2**31, 2**32, length - 1} <= set(places) and len(set(places)) == 512
    assert (places > 2**32).sum() > 100
