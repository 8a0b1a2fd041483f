"""The task that has an isolated worker run one case."""

from jax_conformance.harness.model.results import Result
from jax_conformance.harness.runner.plan import cases_by_id
from jax_conformance.harness.runner.worker import Worker


def run_case(worker: Worker, case_id: str) -> Result:
    return worker.run(*cases_by_id(worker.settings.suite, [case_id]))
