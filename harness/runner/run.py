"""One whole run: plan, execute, recheck, and account for every planned case."""

import os
import signal
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from jax_conformance.harness.observations import Observation
from jax_conformance.harness.plan import in_shard, plan_digest
from jax_conformance.harness.results import FILE_NAME, FORMAT, NEWS, Header, Result, Run
from jax_conformance.harness.runner.pool import run_in_workers
from jax_conformance.harness.runner.preflight import Preflight, preflight
from jax_conformance.harness.runner.progress import progress
from jax_conformance.harness.runner.recheck import Rechecker
from jax_conformance.harness.runner.resume import still_valid
from jax_conformance.harness.settings import ENVIRONMENT_KEY, Settings
from jax_conformance.harness.verdict import bare_result, decide
from jax_conformance.limitations.tables import for_case

_RECORDED_VARIABLES = ("JAX_", "XLA_", "LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE")


def run_cases(settings: Settings, out: Path, *, workers: int | None, resume: bool, confirmations: int) -> Run:
    # Workers already fill the cores; BLAS threads on top of them only contend.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A CI system cancels with SIGTERM, and that should lose no more than Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    checked = preflight(settings)
    cases = {case.id: case for case in in_shard(checked.cases, settings.shard)}
    header = _header(settings, checked, len(cases))
    resumable = resume and (out / FILE_NAME).exists()
    run = Run(header, still_valid(out, header, checked.entries, cases) if resumable else {})
    out.mkdir(parents=True, exist_ok=True)
    run.save(out)
    pending = [case for case in cases.values() if case.id not in run.results]
    workers = workers or checked.default_workers
    print(
        f"{len(pending)} cases on {settings.device} ({checked.device_kind}), JAX {header.versions['jax']}",
        flush=True,
    )

    def coroner(case_id: str, death: Observation) -> Result:
        return decide(cases[case_id], death, settings, for_case(checked.entries, cases[case_id]))

    stopped = ""
    with tempfile.TemporaryDirectory(prefix="jax-conformance-", ignore_cleanup_errors=True) as scratch:
        shared = replace(settings, scratch=scratch)
        try:
            if pending:
                with progress(len(pending)) as advance:
                    stopped = run_in_workers(
                        pending, shared, workers, coroner, partial(_record, run, out, advance)
                    )
            failed = [
                result for result in run.results.values() if result.status in NEWS and not result.recheck
            ]
            if failed and confirmations:
                print(f"rechecking {len(failed)} failures in fresh processes", flush=True)
                rechecker = Rechecker(failed, settings, coroner, confirmations)
                rechecker.run(workers, lambda result: run.results.update({result.id: result}))
        except KeyboardInterrupt:
            stopped = "the run was interrupted; --resume finishes it"
    for case_id in cases.keys() - run.results.keys():
        run.results[case_id] = bare_result(cases[case_id], "none", "not-run", cause=stopped)
    run.save(out)
    return run


def _record(run: Run, out: Path, advance: Callable[[Result], None], result: Result) -> None:
    run.append(out, result)
    advance(result)


def _header(settings: Settings, checked: Preflight, planned: int) -> Header:
    flags = {k: v for k, v in asdict(settings).items() if k not in ("device", "seed", "shard", "scratch")}
    environment = {
        k: v for k, v in os.environ.items() if k.startswith(_RECORDED_VARIABLES) and k != ENVIRONMENT_KEY
    }
    return Header(
        FORMAT,
        settings.device,
        checked.device_kind,
        checked.versions,
        flags,
        settings.seed,
        settings.shard,
        plan_digest(checked.cases),
        planned,
        dict(sorted(environment.items())),
        {entry.name: entry.summary() for entry in checked.entries},
    )
