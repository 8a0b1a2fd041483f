"""Everything that can refuse a run before its first case: the selection, the tables, the device."""

import importlib.metadata
import pickle
import platform
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.supervisor import IsolatedWorker, Opener
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.model.catalogue import every_case
from jax_conformance.harness.model.declarations import Case
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.loading import load_name
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.plan import plan
from jax_conformance.harness.tables.lint import lint
from jax_conformance.harness.tables.lookup import in_force, load_tables
from jax_conformance.harness.tables.schema import Limitation


@dataclass(frozen=True)
class Description:
    """What the controller knows of the device, which it never opens."""

    name: str
    kind: str
    workers: int
    # Those of a TPU, each of which can serve a process of its own.
    chips: int
    offline_compiler: Opener | None
    # What the reader of its results must be told.
    notice: str


@dataclass(frozen=True)
class Preflight:
    cases: list[Case]
    entries: list[Limitation]
    device: Description
    versions: dict[str, str]


def preflight(settings: Settings, start_method: str = "forkserver") -> Preflight:
    own_entries = load_tables(None, settings.limitations)
    cases = plan(settings.selection)
    if own_entries and (problems := lint(own_entries, every_case(settings.suite))):
        raise UsageError("\n".join(problems))
    if settings.compilation_cache:
        # JAX would only warn of a folder that it cannot use.
        Path(settings.compilation_cache).mkdir(parents=True, exist_ok=True)
    # A clean run starts no other such worker, so it need not wait for the rules to load.
    with closing(IsolatedWorker(settings, start_method, preload=__name__)) as process:
        device = process.call(_describe)
    entries = in_force(load_tables(device.name, settings.limitations), device.kind, jax.__version__)
    return Preflight(cases, entries, device, _versions() | {"jax": jax.__version__})


def _describe(worker: Worker) -> Description:
    backend, runs = worker.backend, not worker.settings.compile_only
    # On some generations a chip is two devices, with the same coordinates.
    places = {tuple(getattr(each, "coords", [number])) for number, each in enumerate(backend.devices)}
    chips = len(places) if runs and backend.name == "tpu" else 0
    opener = backend.offline_compiler() if runs else None
    compiler = opener and partial(_open_compiler, worker.settings.device, pickle.dumps(opener))
    return Description(
        backend.name, backend.kind, backend.workers, chips, compiler, worker.notice if runs else ""
    )


def _open_compiler(device: str, opener: bytes) -> Backend:
    """The opener may be in a user's file, which only a process that needs it loads."""
    load_name(device, "backends")
    backend: Backend = pickle.loads(opener)()
    return backend


def _versions() -> dict[str, str]:
    """Of Python, the oracles' libraries, and every package that is part of JAX or plugs into it."""
    versions = {"python": platform.python_version()}
    for package in importlib.metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if name in ("numpy", "scipy", "ml-dtypes", "mpmath") or any(
            w in name for w in ("jax", "libtpu", "pjrt", "iree", "tensorflow")
        ):
            versions.setdefault(name, package.version)
    return dict(sorted(versions.items()))
