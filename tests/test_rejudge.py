"""A stored run is judged again, with no device, just as a new run would judge it."""

import json
import shutil
import subprocess
import sys
import zipfile
from collections import namedtuple

import numpy as np
import pytest
from support import ROOT, TOY, double, faulty, only, read_results, statuses

from jax_conformance import dtypes
from jax_conformance.harness.model import archives
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.files import checksum
from jax_conformance.harness.model.recordings import Call, Recording, Take

pytestmark = pytest.mark.slow

BATCH = "toy.batched.bfloat16.n-21.vmap"
SELECTION = [only(20, 21, 22, 23, 24, 27), f"--only={BATCH},cluster,broken", "--recheck=0"]


def entry(name, n, rest, match=""):
    return f'[{name}]\nmatch = {{ params.n = {n}{match} }}\nreason = "Known."\n{rest}\n'


LOST_NAN = entry("lost-nan", 21, 'expect = "wrong"\nbound = { observed = "zero", expected = "nan" }')
REFUSED = entry(
    "refused", 22, 'expect = "error"\nerror = { type = "NotImplementedError", message = "no kernel" }'
)
SKIPPED = entry("skipped", 27, 'expect = "skip"')
FIRST = LOST_NAN + REFUSED + SKIPPED


def with_table(folder, text):
    (folder / "mine.toml").write_text(text)
    return f"--limitations={folder / 'mine.toml'}"


@pytest.fixture(scope="module")
def stored(cli, tmp_path_factory):
    """A run whose folder has been moved, and whose backend is gone."""
    folder = tmp_path_factory.mktemp("stored")
    backend = shutil.copy(ROOT / "tests/fixtures/faulty.py", folder)
    done = cli(f"--device={backend}:Zoo", TOY, *SELECTION, with_table(folder, FIRST), f"--out={folder / 'a'}")
    assert done.returncode == 1, done.stderr
    (folder / "faulty.py").unlink()
    return (folder / "a").rename(folder / "moved")


@pytest.fixture
def rejudged(cli, stored, tmp_path):
    def rejudge(text, *words, folder=stored):
        done = cli("rejudge", folder, with_table(tmp_path, text), *words, f"--out={tmp_path / 'again'}")
        return done, read_results(tmp_path / "again")[1]

    return rejudge


def test_only_the_cases_that_did_not_pass_are_kept(stored):
    kept = {path.stem for path in (stored / "recordings").iterdir()}
    assert kept == {BATCH, *map(double, (21, 22, 23, 24))}
    assert kept == {key for key, case in read_results(stored)[1].items() if case["recording"]}


def test_the_same_table_gives_the_same_results(stored, rejudged):
    done, cases = rejudged(FIRST)
    assert done.returncode == 1 and "differ from the run's: none" in done.stdout
    for key, case in read_results(stored)[1].items():
        for field in ("observed", "status", "limitations", "inputs", "failures", "cause", "uses"):
            assert cases[key][field] == case[field], (key, field)


@pytest.mark.parametrize(
    "text",
    [
        SKIPPED,
        FIRST.replace('"zero"', '"inf"').replace("no kernel", "other words"),
        FIRST + entry("stale", 20, 'expect = "wrong"') + entry("aborts", 23, 'expect = "crash"'),
        SKIPPED + entry("no-nan", [20, 21, 24], 'expect = "skip"', ', input = "with_nan"'),
    ],
    ids=["removed", "tightened", "added", "input withheld"],
)
def test_another_table_gives_what_a_new_run_gives(cli, stored, rejudged, tmp_path, text):
    done, _ = rejudged(text, "--strict")
    new = cli(
        faulty("Zoo"), TOY, *SELECTION, with_table(tmp_path, text), "--strict", f"--out={tmp_path / 'new'}"
    )
    assert statuses(tmp_path / "again") == statuses(tmp_path / "new") != statuses(stored)
    assert done.returncode == new.returncode


def test_a_case_that_an_old_entry_skipped_is_named(rejudged):
    done, cases = rejudged(LOST_NAN + REFUSED)
    assert done.returncode == 2 and f"an entry of the run skipped it (such as {double(27)})" in done.stdout
    assert [key for key, case in cases.items() if case["status"] == "not-run"] == [double(27)]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "cut short"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:99] + bytes(9) + path.read_bytes()[108:]),
            "damaged",
        ),
        (lambda path: path.unlink(), "missing"),
        (lambda path: shutil.copy(path.with_name(f"{BATCH}.npz"), path), "another run"),
    ],
)
def test_a_damaged_recording_costs_only_its_own_case(stored, rejudged, tmp_path, spoil, words):
    copy = shutil.copytree(stored, tmp_path / "copy")
    spoil(copy / "recordings" / f"{double(21)}.npz")
    done, cases = rejudged(FIRST, folder=copy)
    assert done.returncode == 2 and words in cases[double(21)]["cause"] and words in done.stdout
    assert statuses(tmp_path / "again") == statuses(stored) | {double(21): ("wrong", "not-run")}


def test_another_jax_or_a_runs_own_folder_gets_one_line(cli, stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    header, *cases = (copy / "results.jsonl").read_text().splitlines()
    header = json.loads(header)
    header["versions"]["jax"] = "0.9.9"
    (copy / "results.jsonl").write_text("\n".join([json.dumps(header), *cases]))
    done = cli("rejudge", stored, f"--out={copy}")
    assert done.returncode == 2 and "was not written by this command" in done.stderr
    for out, words in ((tmp_path / "again", "pip install jax==0.9.9"), (copy, "another for --out")):
        done = cli("rejudge", copy, f"--out={out}")
        assert (done.returncode, done.stderr.count("\n")) == (2, 1) and words in done.stderr


@pytest.mark.parametrize(("mode", "status"), [("all", "fail"), ("none", "pass")])
def test_a_later_oracle_judges_what_was_recorded(cli, tmp_path, mode, status):
    suite = tmp_path / "toy.py"
    suite.write_text(text := (ROOT / "tests/fixtures/toy.py").read_text())
    assert (
        cli(
            "--device=cpu", f"--suite={suite}", only(20), f"--record={mode}", f"--out={tmp_path / 'a'}"
        ).returncode
        == 0
    )
    suite.write_text(text.replace("2 * x", "2.001 * x"))
    cli("rejudge", tmp_path / "a", f"--out={tmp_path / 'b'}")
    assert read_results(tmp_path / "b")[1][double(20)]["status"] == status
    assert (tmp_path / "a/recordings").exists() == (mode == "all")


def test_every_variant_is_judged_from_its_recorded_arguments(cli, tmp_path):
    """Another machine may draw other inputs from the same seed."""
    suite = tmp_path / "drawn.py"
    suite.write_text(
        "import os, jax.numpy as jnp, numpy as np\n"
        "from jax_conformance import Harness, Ulp, grid, harnesses\n"
        "from jax_conformance.harness.model.declarations import VARIANTS\n"
        "draw = lambda rng: (rng.random((8, 4), np.float32) + np.float32(os.environ['SHIFT']),)\n"
        "sine = harnesses('sine', grid(dtype=['float32'], variant=VARIANTS))(\n"
        "    lambda: Harness(jnp.sin, {'a': draw, 'b': draw}, np.sin, Ulp(8)))\n"
    )
    assert (
        cli(
            "--device=cpu", f"--suite={suite}", "--record=all", f"--out={tmp_path / 'a'}", env={"SHIFT": "0"}
        ).returncode
        == 0
    )
    assert cli("rejudge", tmp_path / "a", f"--out={tmp_path / 'b'}", env={"SHIFT": "1"}).returncode == 0
    before, after = (read_results(tmp_path / name)[1] for name in "ab")
    assert all(case["recording"] for case in before.values()) and before == after


def test_a_draft_is_proved_before_it_is_written(cli, stored, tmp_path):
    table = tmp_path / "more.toml"
    done = cli("update-limitations", stored, f"--file={table}")
    assert done.returncode == 0 and "proved: with the draft, no case fails" in done.stdout, done.stdout


def test_a_collective_is_judged_on_the_mesh_that_the_run_had(cli, tmp_path):
    words = ["--only=lax.psum.*float32*", "--tier=smoke", "--record=all", f"--out={tmp_path / 'a'}"]
    assert cli("--device=cpu", *words).returncode == 0
    assert cli("rejudge", tmp_path / "a", f"--out={tmp_path / 'b'}").returncode == 0
    assert read_results(tmp_path / "a")[1] == read_results(tmp_path / "b")[1]


@pytest.mark.parametrize("case", [double(21), BATCH, double(24)])
def test_a_repro_is_written_from_a_recording(cli, stored, tmp_path, case):
    made = cli("repro", case, f"--from={stored}", f"--out={tmp_path}")
    assert made.returncode == 0 and "input with_nan" in made.stdout, made.stderr
    assert "written from a recording" in (tmp_path / "README.md").read_text()
    assert np.isnan(archives.load_arrays(tmp_path / "inputs.npz")["with_nan"][0]).any()
    for device, fails in ((f"{ROOT}/tests/fixtures/faulty.py:Zoo", True), ("cpu", False)):
        done = subprocess.run([sys.executable, tmp_path / "repro.py", device], capture_output=True)
        assert bool(done.returncode) == fails


def test_a_bug_report_is_written_from_a_recording(cli, stored, tmp_path):
    table = with_table(tmp_path, LOST_NAN + 'nature = "fault"')
    done = cli("bug-reports", "lost-nan", f"--from={stored}", table, f"--out={tmp_path}")
    text = (tmp_path / "lost-nan.md").read_text()
    assert done.returncode == 0 and "has not itself run on the device" in text
    assert "return (a + a)" in text and "for (nan) at [" in text


def archived(folder, outputs):
    spool = archives.Spool(folder / "spool")
    spool.note(Take(["x"]))
    spool.begin(call := Call((np.arange(3),), ("x",)))
    spool.end(Recording(call, outputs))
    spool.close()
    return archives.keep(spool.path, folder / "case.npz", "case")


def loaded(path):
    return archives.load_takes(path, checksum(path))


def test_every_dtype_and_container_comes_back(tmp_path):
    names = [*dtypes.ALL, "float8_e5m2", "float8_e4m3fn", "int4"]
    arrays = [np.ones((2, 3)).astype(name).T for name in names]
    pair = namedtuple("Pair", "q r")(np.zeros(()), np.zeros((0, 2), "bfloat16"))
    assert archived(tmp_path, {"b": (arrays, None), "a": pair})
    outputs = loaded(tmp_path / "case.npz")[0].recordings[0].outputs
    assert [(x.dtype, x.tolist()) for x in outputs["b"][0]] == [(x.dtype, x.tolist()) for x in arrays]
    assert outputs["b"][1] is None and outputs["a"].r.shape == (0, 2) and outputs["a"].q.shape == ()


def test_an_archive_runs_no_code_and_has_a_limit(tmp_path, monkeypatch):
    assert archived(tmp_path, np.array([print], object))
    with pytest.raises(UsageError, match="cannot be read"):
        loaded(tmp_path / "case.npz")
    monkeypatch.setattr(archives, "MOST_BYTES", 1000)
    assert not archived(tmp_path, np.zeros(1000))
    with zipfile.ZipFile(tmp_path / "case.npz", "a") as archive:
        archive.writestr("more", bytes(5000))
    with pytest.raises(UsageError, match="unpacks to more"):
        loaded(tmp_path / "case.npz")


def test_a_large_limited_case_keeps_only_the_calls_that_failed(cli, tmp_path):
    (suite := tmp_path / "large.py").write_text(
        "import jax.numpy as jnp\n"
        "from jax_conformance import Harness, families, grid, harnesses, inputs\n"
        "drawn = families((200_000,), 'float32', [inputs.normal, inputs.with_nan])\n"
        "same = harnesses('same', grid(dtype=['float32'], n=[21]))(\n"
        "    lambda n: Harness(jnp.nan_to_num, drawn, lambda x: x))\n"
    )
    table, case = with_table(tmp_path, LOST_NAN), "large.same.float32.n-21.jit"
    assert cli("--device=cpu", f"--suite={suite}", table, f"--out={tmp_path / 'a'}").returncode == 0
    (take,) = loaded(tmp_path / f"a/recordings/{case}.npz")
    assert [each.call.inputs for each in take.recordings] == [("with_nan",)]
    assert cli("rejudge", tmp_path / "a", table, f"--out={tmp_path / 'b'}").returncode == 0
    assert read_results(tmp_path / "a")[1] == read_results(tmp_path / "b")[1]
    assert cli("rejudge", tmp_path / "a", f"--out={tmp_path / 'b'}").returncode == 1


def test_a_case_that_the_device_cannot_run_stays_skipped_under_another_table(cli, tmp_path):
    table = (
        '[outside]\nmatch = { primitive = "gather", input = "outside" }\nexpect = "skip"\nreason = "Known."'
    )
    cases = "--only=lax.abs.float32.jit,lax.gather.float32.layout-y.mode-clip.size-12x8.sharded"
    device = f"--device={ROOT}/tests/fixtures/unsafe.py:OneDevice"
    cli(device, cases, "--workers=1", with_table(tmp_path, table), f"--out={tmp_path / 'run'}")
    assert cli("rejudge", tmp_path / "run", f"--out={tmp_path / 'again'}").returncode == 0
    assert ("none", "skipped") in statuses(tmp_path / "again").values()
