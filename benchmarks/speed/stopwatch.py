"""The CPU backend, in a worker that logs what each case costs and how large the process has grown."""

import json
import os
import resource
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jax_conformance import Backend
from jax_conformance.harness.device import survey
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.judging.cases.judge import CaseJudge
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.recordings import Call
from jax_conformance.harness.model.results import Result
from jax_conformance.harness.runs import testcase
from jax_conformance.harness.tables.schema import family_of

# Of the current case: CPU seconds by stage, programs compiled, and redraws.
spent: Counter[str] = Counter()


def clocked(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*args: Any) -> Any:
        started = time.process_time()
        try:
            return function(*args)
        finally:
            spent[stage] += time.process_time() - started

    return timed


class Stopwatch(Backend):
    def __init__(self) -> None:
        super().__init__("cpu")
        self.features.add("eager")

    def compile(self, fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
        program = clocked("compiling", super().compile)(fn, args)
        spent["programs"] += 1
        return program

    def run(self, program: Callable[..., Any], args: Sequence[Any]) -> Any:
        return clocked("running", super().run)(program, args)


def count_redraws(judge: CaseJudge, call: Call) -> None:
    before = judge.observation.judged
    plain_count(judge, call)
    if family_of(call.inputs[0]) != call.inputs[0]:
        spent["redraws"] += judge.observation.judged - before


def run_and_log(worker: Worker, case: Case) -> Result:
    spent.clear()
    result = plain_run(worker, case)
    # A compilation reuses the engine's trace. An eager call does not, so there it is the engine's own cost.
    if case.variant.startswith("eager"):
        del spent["tracing"]
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with Path(os.environ["STOPWATCH_LOGS"], f"{os.getpid()}.jsonl").open("a") as log:
        print(json.dumps({"id": case.id, "spent": spent, "resident": resident, "peak": peak}), file=log)
    return result


survey.trace = clocked("tracing", survey.trace)
plain_count, CaseJudge._count = CaseJudge._count, count_redraws
plain_run, testcase.run_case = testcase.run_case, run_and_log
