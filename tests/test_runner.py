"""End to end: the command line, in real processes, against backends that lie, raise, abort and hang."""

import os
import shlex
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from support import ROOT, TOY, double, faulty, only, read_results, statuses

pytestmark = pytest.mark.slow

# Long enough that a busy machine does not make a hang of an honest case.
TIMEOUT = "--timeout=10"


def without_timing(folder):
    return {key: case | {"seconds": 0} for key, case in read_results(folder)[1].items()}


@pytest.fixture(scope="module")
def zoo(cli, tmp_path_factory):
    out = tmp_path_factory.mktemp("zoo")
    return cli(faulty("Zoo"), TOY, TIMEOUT, "--workers=2", f"--out={out}"), out


def test_each_death_costs_one_case(cli, zoo):
    process, out = zoo
    assert process.returncode == 1
    expected = dict.fromkeys(cli("list", TOY).stdout.split(), ("ok", "pass")) | {
        double(21): ("wrong", "fail"),
        double(22): ("error", "fail"),
        double(23): ("crash", "crash"),
        double(24): ("crash", "crash"),
        double(25): ("crash", "crash"),
        double(26): ("timeout", "timeout"),
        "toy.batched.bfloat16.n-21.vmap": ("wrong", "fail"),
        "toy.cluster.float32.jit": ("none", "skipped"),
        "toy.broken.float32.jit": ("none", "error"),
    }
    assert statuses(out) == expected


@pytest.mark.parametrize(
    ("length", "stage", "words", "inputs", "stderr"),
    [
        (22, "compile", "NotImplementedError", [], "only on stderr"),
        (23, "compile", "SIGABRT: Check failed: tile != 0", [], "0x1 frame"),
        (24, "run", "SIGSEGV", ["with_nan"], ""),
        (25, "run", "SIGKILL", ["normal"], ""),
        (26, "run", "within 10 s", ["with_nan"], ""),
    ],
)
def test_a_failure_is_explained(zoo, length, stage, words, inputs, stderr):
    case = read_results(zoo[1])[1][double(length)]
    (failure,) = case["failures"]
    assert (failure["stage"], failure["inputs"], case["recheck"]) == (stage, inputs, "confirmed")
    assert words in failure["message"] and stderr in case["stderr"]
    assert words in zoo[0].stdout


def test_the_header_and_the_reports(zoo):
    header, cases = read_results(zoo[1])
    assert header["format"] == 1 and header["planned"] == len(cases)
    assert {"device", "device_kind", "versions", "flags", "seed", "shard", "plan"} <= header.keys()
    assert cases[double(20)]["inputs"] == 2
    (suite,) = ElementTree.parse(zoo[1] / "junit.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["19", "7", "1", "1"]
    assert "| double |  | 10/16 ! |" in (zoo[1] / "report.md").read_text()
    assert "<b>" not in (zoo[1] / "report.html").read_text()


def test_the_rerun_command_fails_in_the_same_way(cli, zoo, tmp_path):
    first = read_results(zoo[1])[1][double(21)]
    assert "observed 0.0, expected nan" in first["failures"][0]["message"]
    python, script, *words = shlex.split(first["rerun"])
    assert (python, script) == ("python", "run_conformance.py")
    assert cli(*words, f"--out={tmp_path}").returncode == 1
    assert without_timing(tmp_path) == {double(21): first | {"seconds": 0}}


def test_a_drafted_table_excuses_what_was_seen_and_goes_stale_when_it_is_mended(cli, zoo, tmp_path):
    table = tmp_path / "zoo.toml"
    assert cli("update-limitations", zoo[1], f"--file={table}").returncode == 0
    words = [faulty("Zoo"), TOY, TIMEOUT, f"--limitations={table}", f"--out={tmp_path}", "--workers=1"]
    assert cli(*words, "--only=double", "--strict").returncode == 0
    seen = statuses(tmp_path)
    assert [seen[double(n)] for n in range(20, 27)] == [
        ("ok", "pass"),
        ("wrong", "limited"),
        ("error", "limited"),
        ("none", "skipped"),
        ("ok", "limited"),
        ("none", "skipped"),
        ("ok", "limited"),
    ]
    assert cli(*words, only(23, 26), "--tier=full", "--strict").returncode == 0
    assert statuses(tmp_path) == {double(23): ("crash", "limited"), double(26): ("timeout", "limited")}
    for strict, code in (([], 0), (["--strict"], 1)):
        assert cli(*words, only(21, 26), "--tier=full", *strict, env={"MENDED": "1"}).returncode == code
        assert set(statuses(tmp_path).values()) == {("ok", "stale")}


def test_a_compile_is_not_a_pass(cli, tmp_path):
    process = cli(faulty("Zoo"), TOY, "--tier=smoke", "--compile-only", "--workers=1", f"--out={tmp_path}")
    assert process.returncode == 0
    assert set(statuses(tmp_path).values()) == {("compiled", "compiled")}


@pytest.fixture(scope="module")
def unbroken(cli, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert cli("--device=cpu", TOY, "--only=double", f"--out={out}").returncode == 0
    return out


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_resumes_to_the_same_results(cli, unbroken, tmp_path, how):
    words = [faulty("Stuck"), TOY, "--only=double", "--workers=1", f"--out={tmp_path}"]
    stuck, results = tmp_path / "stuck", tmp_path / "results.jsonl"
    # A shell starts its background jobs with SIGINT ignored, and the child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(
        [sys.executable, "run_conformance.py", *words],
        cwd=ROOT,
        env=os.environ | {"STUCK": str(stuck), "TMPDIR": str(tmp_path)},
        start_new_session=True,
        stderr=subprocess.PIPE,
    )
    while not (stuck.exists() and results.read_text().count("\n") == 8):
        assert process.poll() is None
        time.sleep(0.1)
    assert "is in use by another" in cli(*words).stderr
    os.killpg(process.pid, how)
    assert b"Traceback" not in process.communicate()[1]
    if how == signal.SIGKILL:
        results.write_text(results.read_text() + '{"id": "toy.double.fl')
        assert "has 7 of 16 results" in cli("report", tmp_path).stderr
    else:
        assert process.returncode == 2
        assert sorted(status for _, status in statuses(tmp_path).values()) == ["not-run"] * 9 + ["pass"] * 7
        assert cli("report", tmp_path).returncode == 2
    resumed = cli(*words, "--resume", env={"MENDED": "1"})
    assert resumed.returncode == 0 and resumed.stdout.startswith("9 cases")
    assert without_timing(tmp_path) == without_timing(unbroken)


def test_diff_finds_what_a_backend_broke_and_what_it_mended(cli, unbroken, zoo):
    broke, mended = cli("diff", unbroken, zoo[1]), cli("diff", zoo[1], unbroken)
    assert broke.returncode == 1 and "Regressions: 6 cases" in broke.stdout
    assert mended.returncode == 0 and "Fixes: 6 cases" in mended.stdout


def test_another_run_is_not_resumed(cli, unbroken):
    before = (unbroken / "results.jsonl").read_text()
    process = cli("--device=cpu", TOY, "--only=double", "--seed=1", "--resume", f"--out={unbroken}")
    assert process.returncode == 2 and "another seed" in process.stderr
    flags = {"XLA_FLAGS": "--xla_cpu_enable_fast_math=true"}
    process = cli("--device=cpu", TOY, "--only=double", "--resume", f"--out={unbroken}", env=flags)
    assert process.returncode == 2 and "another XLA_FLAGS" in process.stderr
    assert (unbroken / "results.jsonl").read_text() == before


def test_three_shards_merge_to_the_same_results(cli, unbroken, tmp_path):
    words = ["--device=cpu", TOY, "--only=double", "--workers=1"]
    for index in (1, 2):
        assert cli(*words, f"--shard={index}/3", f"--out={tmp_path / str(index)}").returncode == 0
    assert "shard 3/3" in cli("report", tmp_path).stderr
    bazel = {
        "TEST_TOTAL_SHARDS": "3",
        "TEST_SHARD_INDEX": "2",
        "TEST_SHARD_STATUS_FILE": str(tmp_path / "ok"),
    }
    assert cli(*words, f"--out={tmp_path / '3'}", env=bazel).returncode == 0
    assert (tmp_path / "ok").exists()
    merged = {key: case for index in "123" for key, case in without_timing(tmp_path / index).items()}
    assert merged == without_timing(unbroken)
    assert cli("report", tmp_path).stdout == (unbroken / "report.md").read_text()


def test_the_seed_changes_every_input(cli, unbroken, tmp_path):
    assert (
        cli("--device=cpu", TOY, "--only=double", "--seed=1", "--workers=1", f"--out={tmp_path}").returncode
        == 0
    )
    digests = [{case["digest"] for case in read_results(out)[1].values()} for out in (unbroken, tmp_path)]
    assert digests[0].isdisjoint(digests[1])


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("--device=tpu", "available: cpu"),
        ("--device=nonesuch", "available: cpu"),
        (faulty("DeadOnArrival"), "SIGABRT; stderr ends: driver version mismatch"),
    ],
)
def test_a_device_that_does_not_open_runs_nothing(cli, tmp_path, device, words):
    process = cli(device, TOY, f"--out={tmp_path / 'out'}", env={"JAX_PLATFORMS": "cpu"})
    assert process.returncode == 2
    assert words in process.stderr and len(process.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_workers_that_cannot_start_leave_cases_not_run(cli, tmp_path):
    words = [faulty("OpensOnce"), TOY, "--tier=smoke", "--workers=1", f"--out={tmp_path}"]
    assert cli(*words, env={"OPENED": str(tmp_path / "opened")}).returncode == 2
    assert statuses(tmp_path) == dict.fromkeys([double(20), double(21)], ("none", "not-run"))


@pytest.mark.parametrize(
    ("command", "summary"),
    [
        (["-m", "pytest", "suites", "-n", "2", "-p", "no:cacheprovider"], "1 failed, 1 passed"),
        (["-m", "jax_conformance.suites.test_conformance"], "FAILED (failures=1)"),
    ],
)
def test_the_same_cases_run_under_pytest_and_absltest(command, summary):
    words = [sys.executable, *command, faulty("Zoo"), TOY, "--tier=smoke"]
    process = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 1
    assert summary in process.stdout + process.stderr
    assert "input with_nan, check values" in process.stdout + process.stderr


def test_resuming_after_an_edit_to_a_table_judges_again_and_reruns_nothing(cli, tmp_path):
    known = tmp_path / "known.toml"
    words = [faulty("Zoo"), TOY, only(20, 21, 27, 28), "--recheck=0", "--strict", "--resume"]
    words += [f"--limitations={known}", f"--out={tmp_path}"]

    def resume(lengths, reason):
        known.write_text(
            f'[lies]\nmatch = {{ params = {{ n = {lengths} }} }}\nexpect = "wrong"\nreason = "{reason}"\n'
        )
        return int(cli(*words).stdout.split()[0]), [status for _, status in statuses(tmp_path).values()]

    assert resume([20], "Why.") == (4, ["stale", "fail", "pass", "pass"])
    assert resume([21, 27], "Why.") == (0, ["pass", "limited", "stale", "pass"])
    assert resume([21, 27], "Because.") == (0, ["pass", "limited", "stale", "pass"])
    assert "Because." in (tmp_path / "report.md").read_text()


def test_programs_are_cached_only_on_request(cli, tmp_path):
    asked, inherited = tmp_path / "asked", tmp_path / "inherited"
    env = {"JAX_COMPILATION_CACHE_DIR": str(inherited), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    words = ["--device=cpu", TOY, only(20), f"--out={tmp_path}"]
    assert cli(*words, env=env).returncode == 0
    assert cli(*words, f"--compilation-cache={asked}").returncode == 0
    assert list(asked.iterdir()) and not list(inherited.glob("*"))


def test_a_selection_may_be_longer_than_a_variable_can_hold(cli, tmp_path):
    done = cli("--device=cpu", TOY, *[only(*[20] * 1000)] * 6, "--workers=1", f"--out={tmp_path}")
    assert done.returncode == 0, done.stdout
