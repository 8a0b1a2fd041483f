"""Builders that the engine's tests share."""

import json
from pathlib import Path

from jax_conformance import Backend, grid, harnesses
from jax_conformance.harness.judging.cases.execute import Execution
from jax_conformance.harness.judging.cases.subject import Subject
from jax_conformance.harness.model.results import Header, Result, Run
from jax_conformance.harness.tables.parsing import load_table

ROOT = Path(__file__).parent.parent
TOY = "--suite=tests/fixtures/toy.py"


def faulty(name):
    return f"--device=tests/fixtures/faulty.py:{name}"


def deceitful(name):
    return f"--device=tests/fixtures/deceitful.py:{name}"


def double(n):
    return f"toy.double.float32.n-{n}.jit"


def only(*lengths):
    return "--only=" + ",".join(map(double, lengths))


def case_of(harness=None, primitive="op", dtype="float32", tier="standard", **axes):
    row = grid(tier=tier, dtype=[dtype], **{name: [value] for name, value in axes.items()})
    (case,) = harnesses(primitive, row)(lambda n=0, shape=(): harness).cases("toy")
    return case


def observe(harness, backend=None, compile_only=False, **axes):
    subject = Subject(case_of(harness, **axes), harness, list(harness.inputs), seed=0)
    return Execution(subject, backend or Backend(), compile_only).observe()


def failed_checks(observation):
    return {failure.check or failure.kind for failure in observation.failures}


def table(folder, text):
    path = folder / "table.toml"
    path.write_text(text, encoding="utf-8")
    return load_table(path).entries


def read_results(folder):
    """The header and the cases by id, read as an outside script would."""
    header, *cases = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    assert len({case["id"] for case in cases}) == len(cases)
    return header, {case["id"]: case for case in cases}


def statuses(folder):
    return {key: (case["observed"], case["status"]) for key, case in read_results(folder)[1].items()}


def result(name, status="pass", *, primitive="op", dtype="float32", suite="toy", **fields):
    observed = {"pass": "ok", "stale": "ok", "fail": "wrong", "limited": "wrong"}.get(status, status)
    fields.setdefault("observed", "none" if status in ("skipped", "not-run") else observed)
    return Result(f"{suite}.{name}", suite, primitive, dtype, "jit", status=status, **fields)


def failure(kind="wrong", inputs=("normal",), message="off", limitation=None, **fields):
    extra = {"check": "values", "stage": "judge"} if kind == "wrong" else {"stage": "compile"}
    return (
        {"kind": kind, "inputs": list(inputs), "message": message, "limitation": limitation} | extra | fields
    )


def run_of(*results, device="cpu", jax="0.10.2", **fields):
    defaults = {"flags": {}, "seed": 0, "shard": "1/1", "plan": "digest", "planned": len(results)}
    return Run(Header(1, device, device, {"jax": jax}, **defaults | fields), {r.id: r for r in results})


def saved(folder, run):
    folder.mkdir(parents=True, exist_ok=True)
    run.save(folder)
    return folder
