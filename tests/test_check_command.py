"""`check` as users call it: from the command line and from a test."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from jax.extend.core import Primitive
from support import ROOT, read_results

from jax_conformance import check

pytestmark = pytest.mark.slow

FILE = "tests/fixtures/programs.py"
MARKED = next(
    f"programs.py:{n}"
    for n, line in enumerate((ROOT / FILE).read_text().splitlines(), 1)
    if "marked line" in line
)


@pytest.fixture
def run(cli, tmp_path):
    def run(name, backend=None, *words):
        device = f"{FILE}:{backend}" if backend else "cpu"
        done = cli("check", f"{FILE}:{name}", f"--device={device}", f"--out={tmp_path}", *words)
        data = tmp_path / "check.json"
        return done, json.loads(data.read_text()) if data.exists() else None

    return run


def named(data):
    return [(culprit["primitive"], culprit["kind"]) for culprit in data["culprits"]]


def test_a_right_program_says_how_far_rounding_goes(run, tmp_path):
    done, data = run("small")
    assert (done.returncode, data["format"], data["verdict"], data["culprits"]) == (0, 1, "right", [])
    assert "would have shown" in done.stdout
    assert (tmp_path / "check.html").read_text().count('<circle class="right"') == len(data["equations"])
    assert data["unstable"] == [] and data["equations"][-1]["digits"] > 6
    # A check with no verdict leaves none behind.
    assert run("raises")[1] is None


def test_an_unstable_line_is_reported_and_leaves_the_verdict(run, tmp_path):
    done, data = run("overflowing")
    (found,) = data["unstable"]
    assert (done.returncode, found["kind"]) == (0, "overflow") and found["source"] in done.stdout
    assert (tmp_path / "check.html").read_text().count('<circle class="unstable"') == 1


def test_a_kernels_script_fails_until_it_is_fixed_and_an_edited_input_is_kept(run, tmp_path, monkeypatch):
    done, data = run("square_kernel", None, f"--against={FILE}:square")
    (culprit,) = data["culprits"]
    assert (
        done.returncode == 1
        and "gradient of args[0]['x']" in done.stdout
        and "at 8 of 9" in culprit["message"]
    )
    script = [sys.executable, tmp_path / culprit["repro"]]
    assert "AssertionError" in subprocess.run(script, capture_output=True, text=True).stderr
    monkeypatch.setenv("FIXED", "1")
    assert subprocess.run(script).returncode == 0
    original = (stored := tmp_path / "culprit-1.npz").read_bytes()
    stored.write_bytes(b"edited")
    assert "edited since" in run("square_kernel", None, f"--against={FILE}:square")[0].stderr
    stored.write_bytes(original)
    done, data = run("square_kernel", None, f"--against={FILE}:square")
    assert (done.returncode, data["inputs"][0]) == (0, {"name": "as given", "status": "right"})
    assert not list(tmp_path.glob("culprit*"))


def test_the_verdict_outlives_a_death_in_the_search_for_unstable_lines(run):
    done, data = run("dies_after_its_verdict")
    assert done.returncode == 0 and "whether the program is stable" in data["doubts"][0]


def test_the_function_takes_a_reference():
    findings = check(lambda x: x * 1.001, (jnp.arange(9.0),), against=lambda x: x)
    assert findings.verdict == "wrong" and findings.culprits[0].source.startswith(__file__)


def test_a_known_fault_is_still_wrong_and_names_its_line_and_entry(run, tmp_path):
    table = tmp_path / "mine.toml"
    table.write_text(
        'format = 1\n[coarse-exp]\nmatch = { primitive = "exp" }\nexpect = "wrong"\n'
        'bound = { relative = 0.01 }\nreason = "A short polynomial."\n'
    )
    done, data = run("small", "Triggered", f"--limitations={table}")
    (culprit,) = data["culprits"]
    assert (done.returncode, culprit["primitive"], culprit["limitations"]) == (1, "exp", ["coarse-exp"])
    assert (culprit["dtype"], culprit["shapes"]) == ("float32", [[8, 8]])
    assert culprit["source"].endswith(MARKED) and MARKED in done.stdout
    script = tmp_path / culprit["repro"]
    assert "lax.exp(a)" in script.read_text() and len(script.read_text().splitlines()) < 25
    assert b"Not equal to tolerance" in subprocess.run([sys.executable, script], capture_output=True).stderr


@pytest.mark.parametrize(
    ("backend", "culprits"),
    [
        ("Crashes", [("exp", "crash")]),
        ("Hangs", [("exp", "timeout")]),
        ("Refuses", [("exp", "error")]),
        ("CrashesInFusion", [("sin", "crash"), ("exp", "crash")]),
    ],
)
def test_a_death_or_a_refusal_is_a_finding(run, tmp_path, backend, culprits):
    done, data = run("small", backend, "--timeout=6")
    assert (done.returncode, named(data)) == (1, culprits)
    assert "<script>" not in (tmp_path / "check.html").read_text()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("smal", "did you mean 'small'"),
        ("X", "is not a function"),
        ("misfit", "cannot be traced on these arguments"),
        ("huge", "GB of memory"),
        ("endless", "shorten its loops"),
        ("not_a_pair", "must return (fn, args)"),
        ("raises", "no such checkpoint"),
    ],
)
def test_a_bad_program_gets_one_line(run, name, words):
    done, _ = run(name)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr


def test_an_endless_loop_ends_at_the_timeout(run):
    done, data = run("never_ends", None, "--timeout=3")
    assert done.returncode == 2 and "a loop has not ended in 3 s" in data["doubts"][0]


@pytest.mark.parametrize("words", ["its minutes ran out", "it was interrupted"])
def test_what_was_found_is_written_when_the_check_is_cut_short(run, monkeypatch, words):
    monkeypatch.setenv("PRESS_CTRL_C", "yes" if "interrupted" in words else "")
    done, data = run("never_ends", "SlowAfterExp", "--minutes=0.25" if "minutes" in words else "--minutes=5")
    assert (done.returncode, named(data)) == (1, [("exp", "wrong")]) and words in data["doubts"][0]


def test_the_default_precision_of_an_unknown_device_is_measured_for_check_and_for_a_run(run, cli, tmp_path):
    done, data = run("small", "ElevenBits")
    assert data["verdict"] == "right" and "held to 11 of 24 bits" in done.stdout
    case, out = "lax.dot_general.float32.{}size-65x129x33.jit", f"--out={tmp_path / 'run'}"
    done = cli(f"--device={FILE}:ElevenBits", f"--only={case.format('*')}", "--recheck=0", "--workers=1", out)
    again = cli("rejudge", tmp_path / "run", f"--out={tmp_path / 'again'}")
    assert "held to 11 of 24 bits" in done.stdout and again.returncode == 1
    for folder in ("run", "again"):
        failed = [key for key, each in read_results(tmp_path / folder)[1].items() if each["status"] != "pass"]
        assert failed == [case.format("")]


def test_a_file_that_does_not_import_gets_one_line(cli, tmp_path):
    (tmp_path / "model.py").write_text("import nonesuch\n")
    for program, words in (
        (f"{tmp_path}/model.py:f", "nonesuch"),
        (f"{tmp_path}/model.py", "name the function"),
    ):
        done = cli("check", program, "--device=cpu", f"--out={tmp_path}")
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert words in done.stderr


def test_a_users_file_is_not_replaced(run, tmp_path):
    (tmp_path / "check.json").write_text('{"mine": 1}')
    done, data = run("small")
    assert (done.returncode, data) == (2, {"mine": 1})


def test_it_works_on_iree(cli, tmp_path):
    pytest.importorskip("iree.compiler")
    done = cli("check", f"{FILE}:small", "--device=iree", f"--out={tmp_path}")
    data = json.loads((tmp_path / "check.json").read_text())
    assert data["device"]["name"] == "iree" and data["verdict"] != "undecided", done.stdout
    assert all(culprit["limitations"] for culprit in data["culprits"]), done.stdout


def test_the_function_takes_a_closure_and_can_be_asserted():
    scale = jnp.arange(4.0)
    assert check(lambda x: jnp.exp(x) * scale, (jnp.ones(4),))
    findings = check(lambda x: jnp.exp(x) * scale, (jnp.ones(4),), device=f"{ROOT / FILE}:Triggered")
    assert not findings
    assert "exp(float32[4])" in repr(findings)
    assert findings.culprits[0].source.startswith(__file__)


def test_a_mesh_travels():
    mesh = jax.make_mesh((8,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    assert check(
        lambda x: jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("x"))), (jnp.ones(8),)
    )


def test_a_module_and_a_mutable_reference_travel():
    eqx = pytest.importorskip("equinox")

    def fn(model, total, x):
        total[...] += model(x)
        return model

    model, total = eqx.nn.MLP(4, 4, 8, 1, key=jax.random.key(0)), jax.new_ref(jnp.ones(4))
    findings = check(fn, (model, total, jnp.ones(4)))
    assert findings and findings.outputs[-1].name == "args[1] afterwards"


SCRIPT = """
import jax
import numpy as np
from own_primitive import hypot_p
from jax_conformance import check

jax.config.update("jax_enable_x64", True)
print(check(lambda x, key: hypot_p.bind(x, jax.random.uniform(key, (3,))), (np.ones(3), jax.random.key(0))))
"""


def test_a_script_with_no_guard_carries_its_primitive_its_rule_and_its_settings(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    env = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'examples'}"}
    done = subprocess.run([sys.executable, tmp_path / "script.py"], env=env, capture_output=True, text=True)
    assert done.stdout.startswith("right") and "float64[3]" in done.stdout, done.stdout + done.stderr


def test_a_primitive_that_no_other_process_can_import_is_refused():
    local = Primitive("local")
    with pytest.raises(Exception, match="define the primitive local at the top of a module"):
        check(lambda x: local.bind(x), (1.0,))


def test_one_rule_serves_a_suite_too(cli, tmp_path):
    done = cli("--device=cpu", "--suite=examples/own_primitive.py", "--workers=1", f"--out={tmp_path}")
    assert done.returncode == 0 and "2 pass" in done.stdout, done.stdout
