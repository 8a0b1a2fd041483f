"""Bringing up a backend that lacks features, from its first run to a table that holds."""

import tomllib

import jax
import numpy as np
import pytest
from jax import lax
from support import case_of, observe, read_results, table

from jax_conformance import Harness, Hosted
from jax_conformance.harness.judging.cases.verdict import decide
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.observations import Failure, Observation
from jax_conformance.harness.tables.lint import lint
from jax_conformance.harness.tables.lookup import for_case

pytestmark = pytest.mark.slow

REFUSAL = Failure("error", "compile", "NotImplementedError: no such thing", types=("NotImplementedError",))


def partial(name):
    return f"--device=tests/fixtures/partial.py:{name}"


def entry(match, extra=""):
    error = 'error = { type = "NotImplementedError", message = "no such" }'
    return f'[known]\nmatch = {match}\nexpect = "error"\n{error}\nreason = "Ours."\n{extra}'


def to_do_list(done):
    lines = done.stdout.partition("Root causes, worst first:\n")[2].partition("\n\n")[0].splitlines()
    return [" ".join(line.split()) for line in lines[1:]]


def test_two_missing_features_are_two_causes_and_two_entries_that_hold_elsewhere(cli, tmp_path):
    known, device, out = tmp_path / "known.toml", partial("NoComplexNoSort"), f"--out={tmp_path}"
    done = cli(device, "--tier=smoke", "--only=sort,permutation,real,conj,fft,eig,neg,cumsum,uniform", out)
    assert done.returncode == 1
    assert sorted(line.split()[3] for line in to_do_list(done)) == ["complex*", "sort"]
    failed = [case for case in read_results(tmp_path)[1].values() if case["status"] == "fail"]
    assert len(failed) > 6 and sum(case["recheck"] == "confirmed" for case in failed) <= 4

    cli("update-limitations", tmp_path, f"--file={known}")
    _, *entries = tomllib.loads(known.read_text()).values()
    assert sorted(str(each["match"]) for each in entries) == [
        "{'uses': {'dtype': 'complex*'}}",
        "{'uses': {'primitive': 'sort'}}",
    ]
    others = "--only=lax.sort.*int8*,lax.sort.complex*,lax.rev.*128*,random.choice.*,lax.erf.*complex*"
    assert cli(device, others, f"--limitations={known}", "--strict", "--seed=1", out).returncode == 0
    blockers = {tuple(case["blocked_by"]) for case in read_results(tmp_path)[1].values()}
    assert blockers >= {(), ("sort",), ("complex128",), ("complex64", "sort")}


def test_one_inaccurate_primitive_is_one_root_cause(cli, tmp_path):
    only = "--only=erf_inv,erf,exp,normal,truncated_normal,lognormal,uniform,exponential"
    done = cli(partial("RoughErfInv"), "--tier=smoke", only, "--recheck=0", f"--out={tmp_path}")
    failed = {case["primitive"] for case in read_results(tmp_path)[1].values() if case["status"] == "fail"}
    assert failed >= {"erf_inv", "normal"}
    (line,) = to_do_list(done)
    assert line.startswith("loss of accuracy") and " erf_inv (lax.erf_inv.float32." in line
    root_causes = (tmp_path / "report.md").read_text().partition("## Limitations")[0]
    assert root_causes.count("| loss of accuracy |") == 1


def test_declared_gaps_are_not_run_and_never_count_as_passes(cli, tmp_path):
    only = "--only=lax.neg.float32.jit,lax.neg.float64.jit,lax.neg.complex64.jit,lax.sort.int32.*"
    done = cli(partial("Declared"), only, "--workers=1", f"--out={tmp_path}")
    cases = read_results(tmp_path)[1]
    assert done.returncode == 0 and f": 1 pass, {len(cases) - 1} unsupported\n" in done.stdout
    assert {(case["status"], *case["blocked_by"]) for case in cases.values()} == {
        ("pass",),
        ("skipped", "neg in float64"),
        ("skipped", "complex64"),
        ("skipped", "sort"),
    }
    report = (tmp_path / "report.md").read_text()
    assert "| 1/1 | 0/1 U | 0/1 U |" in report and "| neg in float64 | 1 | 1 |" in report


def test_a_hosted_backend_without_a_compiler_is_refused():
    with pytest.raises(UsageError, match="needs a `compile`"):
        Hosted("mine")


def test_a_skip_by_use_keeps_only_its_users_from_running(cli, tmp_path):
    table(tmp_path, '[slow]\nmatch = { uses.primitive = "sort" }\nexpect = "skip"\nreason = "Slow."')
    words = ["--tier=smoke", "--only=permutation,neg", f"--limitations={tmp_path / 'table.toml'}"]
    assert cli("--device=cpu", *words, "--workers=1", f"--out={tmp_path}").returncode == 0
    seen = {(c["primitive"], c["status"], *c["blocked_by"]) for c in read_results(tmp_path)[1].values()}
    assert {("permutation", "skipped", "sort"), ("neg", "pass")} <= seen and ("neg", "skipped") not in seen


@pytest.mark.parametrize("variant", ["jit", "eager", "vmap", "export"])
def test_uses_reach_into_loops_and_exports(variant):
    def fn(x):
        return lax.fori_loop(0, 2, lambda _, y: jax.jit(lax.sort)(y.astype("int8")).astype(x.dtype), x)

    inputs = {"one": lambda rng: (np.float32([2, 1]),)}
    uses = observe(Harness(fn, inputs, reference=np.sort), variant=variant).uses
    assert (uses["sort"], uses["argument"]) == (["int8"], ["float32"])


@pytest.mark.parametrize(
    ("match", "status"),
    [
        ('{ uses.primitive = "SIN" }', "limited"),
        ('{ uses = { primitive = "sin", dtype = "float64" } }', "limited"),
        ('{ uses = { primitive = "sin", dtype = "int8" } }', "fail"),
        ('{ uses.dtype = "int*", unless = { params.n = 2 } }', "limited"),
        ('{ uses.dtype = "int*", unless = [{ params.n = 2 }, { variant = "jit" }] }', "fail"),
        ("{ params.shape = { square = true } }", "fail"),
        ("{ params.shape = { square = false, min = 6 } }", "limited"),
    ],
)
def test_an_entry_matches_on_what_one_equation_uses(tmp_path, match, status):
    case, seen = (
        case_of(n=1, shape=(2, 3)),
        Observation([REFUSAL], uses={"sin": ["float64"], "add": ["int8"]}),
    )
    assert decide(case, seen, for_case(table(tmp_path, entry(match)), case)).status == status


def test_only_the_example_of_an_entry_can_be_stale(tmp_path):
    entries = table(tmp_path, entry('{ primitive = "op" }', 'example = "toy.op.float32.n-1.jit"'))
    assert [decide(case_of(n=n), Observation(judged=1), entries).status for n in (1, 2)] == ["stale", "pass"]


@pytest.mark.parametrize(
    ("match", "extra", "words"),
    [
        ('{ uses.primitive = "sortt" }', "", "did you mean 'sort'"),
        ('{ uses.primitive = "permutation" }', "", "is no jaxpr primitive"),
        ('{ uses.dtype = "complex46" }', "", "match.uses.dtype"),
        ('{ primitive = "qr", unless = { params.nn = 0 } }', "", "match.unless.params"),
        ('{ primitive = "qr" }', 'example = "lax.neg.float32.jit"', "example.id"),
    ],
)
def test_lint_finds_a_name_that_fits_nothing(tmp_path, match, extra, words):
    (problem,) = lint(table(tmp_path, entry(match, extra)), every_case())
    assert words in problem


@pytest.mark.parametrize("match", ['{ uses = "sort" }', "{ uses = {} }", '{ id = "*", unless = {} }'])
def test_a_malformed_condition_is_one_clear_line(tmp_path, match):
    with pytest.raises(UsageError, match=r"entry \[known\], key 'match.u"):
        table(tmp_path, entry(match))
