"""Everything that can refuse a run before its first case: the selection, the tables, the device."""

from dataclasses import dataclass
from pathlib import Path

import jax

from jax_conformance.harness.device.description import Description, describe
from jax_conformance.harness.device.probe import measure_products
from jax_conformance.harness.device.supervisor import Supervisor
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.plan import plan
from jax_conformance.harness.tables.layers import load_tables
from jax_conformance.harness.tables.lint import lint
from jax_conformance.harness.tables.lookup import in_force
from jax_conformance.harness.tables.schema import Limitation


@dataclass(frozen=True)
class Preflight:
    cases: list[Case]
    entries: list[Limitation]
    device: Description
    # With what was measured of the device.
    settings: Settings


def require_valid_tables(settings: Settings) -> None:
    own_entries = load_tables(None, settings.limitations, settings.drafts)
    if own_entries and (problems := lint(own_entries, every_case(settings.suite))):
        raise UsageError("\n".join(problems))


def preflight(settings: Settings, start_method: str = "forkserver") -> Preflight:
    require_valid_tables(settings)
    cases = plan(settings.selection)
    if settings.compilation_cache:
        # JAX would only warn of a folder that it cannot use.
        Path(settings.compilation_cache).mkdir(parents=True, exist_ok=True)
    # A clean run starts no other such worker, so it need not wait for the rules to load.
    with Supervisor(settings, start_method=start_method, preload=__name__) as supervisor:
        settings, device = measure_products(supervisor), supervisor.call(describe)
    entries = in_force(load_tables(device.name, settings.limitations), device.kind, jax.__version__)
    return Preflight(cases, entries, device, settings)
