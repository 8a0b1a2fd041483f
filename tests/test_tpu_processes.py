"""A chip that is busy, admits one process, or is one of several."""

import multiprocessing
import sys

import pytest
from support import TOY, double, only, read_results, statuses

from jax_conformance.harness.device.opening import once_free
from jax_conformance.harness.device.supervisor import Supervisor
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.settings import Settings

pytestmark = pytest.mark.slow


def on_mock(cli, folder, name, *words, **env):
    device = f"--device=tests/fixtures/chips.py:{name}"
    return cli(device, f"--out={folder}", *words, env={"CHIP": str(folder), **env})


@pytest.mark.parametrize(("name", "recheck"), [("BusyAfterwards", "confirmed"), ("AbortsWhenBusy", "")])
def test_a_chip_that_is_busy_after_each_owner_loses_no_case(cli, tmp_path, name, recheck):
    done = on_mock(cli, tmp_path, name, TOY, only(22, 23, 24), f"--recheck={len(recheck)}")
    assert done.returncode == 1, done.stderr
    assert [status for _, status in statuses(tmp_path).values()] == ["pass", "crash", "pass"]
    assert read_results(tmp_path)[1][double(23)]["recheck"] == recheck


def test_the_wait_has_a_limit_and_other_errors_get_none():
    def refuse(message):
        raise RuntimeError(message)

    with pytest.raises(UsageError, match=r"still busy after 0\.1 s.*already in use by pid 7"):
        once_free(lambda: refuse("The TPU is already in use by pid 7"), patience=0.1)
    with pytest.raises(RuntimeError, match="no driver"):
        once_free(lambda: refuse("no driver"), patience=1e6)


def test_programs_that_were_compiled_ahead_are_read_from_a_private_cache(cli, tmp_path):
    done = on_mock(cli, tmp_path, "WaitsForCompiler", TOY, "--only=double", "--compile-ahead=1", DIES="1")
    header, cases = read_results(tmp_path)
    assert done.returncode == 0 and [case["status"] for case in cases.values()] == ["pass"] * 16
    # The compiler died of length 34, and went on with the others.
    assert (tmp_path / "hits").read_text().count("\n") >= 13
    assert (
        header["flags"]["compilation_cache"] is None and len((tmp_path / "opened").read_text().split()) == 2
    )


def test_several_workers_take_a_chip_each_and_the_mesh_gets_all(cli, tmp_path):
    words = ["--suite=tests/fixtures/routed.py", "--only=reverse", "--workers=3"]
    assert on_mock(cli, tmp_path, "OneProcess", *words).returncode == 0
    assert {observed for observed, _ in statuses(tmp_path).values()} == {"ok"}
    first, *split, last = (tmp_path / "opened").read_text().split()
    assert (first, sorted(split), last) == ("0,1", ["0", "1"], "0,1")


def test_jaxs_hint_about_the_other_hosts_is_kept(cli, tmp_path):
    done = on_mock(cli, tmp_path, "AloneInSlice", TOY)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "on all TPU hosts?" in line and "still waiting" in line


def test_nothing_is_forked_on_macos(monkeypatch):
    def asked(method):
        raise LookupError(method)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(multiprocessing, "get_context", asked)
    for method in ("fork", "forkserver"):
        with pytest.raises(LookupError, match="spawn"):
            Supervisor(Settings(), start_method=method)
