import itertools
import re
import subprocess
import sys

import pytest
from support import ROOT

from jax_conformance import grid, harnesses
from jax_conformance.harness.commands.main import main
from jax_conformance.harness.model.catalogue import every_case, suite_cases
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.settings import Selection
from jax_conformance.harness.runs.plan import plan
from jax_conformance.suites.lax._grids import crossed

TOY = f"--suite={ROOT}/tests/fixtures/toy.py"


def listed(capsys, *words):
    assert main(["list", TOY, *words]) == 0
    return capsys.readouterr().out.split()


def test_ids_come_from_the_row_and_leave_out_defaults():
    rows = grid(dtype=["float64"], shape=[(8, 9)], pads=[((1, -2), (0, 0))], rate=[1e20], lower=[True, False])
    declaration = harnesses("op", rows, aspect="edge")(lambda shape, pads, rate, lower=True: None)
    assert [case.id for case in declaration.cases("toy")] == [
        "toy.op.edge.float64.pads-1x-2_0x0.rate-1e20.shape-8x9.jit",
        "toy.op.edge.float64.lower-false.pads-1x-2_0x0.rate-1e20.shape-8x9.jit",
    ]


@pytest.mark.parametrize(
    "axes",
    [
        {"dtype": "float32"},
        {"n": [1]},
        {"dtype": [float]},
        {"dtype": ["bool"], "variant": ["vamp"]},
        {"dtype": ["bool"], "m": [1]},
    ],
)
def test_a_wrong_grid_is_refused(axes):
    with pytest.raises(HarnessError):
        list(harnesses("op", grid(**axes))(lambda n=1: None).cases("toy"))


def test_each_tier_contains_the_one_before(capsys):
    smoke, standard, full = (set(listed(capsys, f"--tier={tier}")) for tier in ("smoke", "standard", "full"))
    assert smoke < standard < full and standard == set(listed(capsys))


def test_only_takes_suites_primitives_and_globs(capsys):
    assert listed(capsys, "--only=toy") == listed(capsys)
    assert listed(capsys, "--only=Cluster, *double*n-20.*") == [
        "toy.cluster.float32.jit",
        "toy.double.float32.n-20.jit",
    ]


def test_a_case_keeps_its_shard_whatever_else_is_selected(capsys):
    shards = [listed(capsys, f"--shard={index}/3") for index in (1, 2, 3)]
    assert sorted(case for shard in shards for case in shard) == listed(capsys)
    assert listed(capsys, "--shard=2/3", "--only=toy.double.*") == [
        case for case in shards[1] if "double" in case
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["list", TOY, "--only=doubel"], "did you mean 'double'?"),
        (["list", TOY, "--only=toy.*n-36*"], "--tier=full"),
        (["list", "--only=,"], "name a suite"),
        (["list", "--shard=0/3"], "I from 1 to N"),
        (["list", "--suite=nonesuch.py"], "no such file"),
        (["list", "--suite=json"], "declares no case"),
        (["lsit"], "did you mean 'list'?"),
        ([], "--device=cpu"),
        (["--device=cpu", "--workers=0"], "1 or more"),
        (["--device=cpu", "--timeout=nan"], "seconds"),
        (["lint", "--limitations=nonesuch.toml"], "cannot read nonesuch.toml"),
        (["report", "--device=cpuu"], "did you mean 'cpu'?"),
        (["report", "nonesuch"], "cannot read"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(capsys, words, message):
    assert main(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_typo_in_a_table_stops_the_run_before_any_case(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(
        '[slow]\nmatch = { primitive = "doubel" }\nexpect = "skip"\nreason = "Slow."'
    )
    process = cli("--device=cpu", TOY, f"--limitations={tmp_path / 'mine.toml'}", f"--out={tmp_path / 'out'}")
    assert process.returncode == 2 and not (tmp_path / "out").exists()
    assert re.search(
        r"mine.toml: entry \[slow\], key 'match.primitive'.*did you mean 'double'", process.stderr
    )


def test_list_opens_no_device(cli):
    process = cli("list", "--tier=full", env={"JAX_PLATFORMS": "nonesuch"})
    assert process.returncode == 0
    assert {line.partition(".")[0] for line in process.stdout.split()} == {
        "lax",
        "linalg",
        "nn",
        "numpy",
        "programs",
        "random",
        "scipy",
    }


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "run_conformance.py", "--help"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "--device" in process.stdout and not re.search(r"\| +jax$", process.stderr, re.MULTILINE)


def test_the_smoke_tier_touches_every_primitive():
    """`scipy`, `nn`, `numpy` and these modules hold functions that are built on the primitives."""
    modules = ("wrappers", "products", "special_matrices", "matrix_functions", "iterative")
    built_on = [case for name in modules for case in suite_cases(f"jax_conformance.suites.linalg.{name}")]
    cases = [case for case in every_case() if case.suite not in ("scipy", "nn", "numpy")]
    in_smoke = {(case.suite, case.primitive) for case in cases if case.tier == "smoke"}
    assert {(case.suite, case.primitive) for case in cases} - in_smoke <= {
        ("linalg", case.primitive) for case in built_on
    }


def test_a_sample_has_the_smoke_tier_and_an_even_share_of_the_rest():
    whole, sample = (plan(Selection(sample=every)) for every in (1, 4))
    assert {case.id for case in whole if case.tier == "smoke"} <= {case.id for case in sample}
    for suite in ("lax", "linalg", "random"):
        kept, all_ = (
            sum((c.suite, c.tier) == (suite, "standard") for c in cases) for cases in (sample, whole)
        )
        assert 0.2 < kept / all_ < 0.3


def test_crossed_rows_let_every_two_values_meet():
    axes = {"dtype": ["int8", "int32", "float32"], "a": [0, 1], "b": [0, 1], "c": [0, 1, 2]}
    rows = [{name: value for name, (value,) in each.axes.items()} for each in crossed(**axes)]
    for first, second in itertools.combinations(axes, 2):
        assert {(row[first], row[second]) for row in rows} == set(
            itertools.product(axes[first], axes[second])
        )
    assert len(rows) <= 12
