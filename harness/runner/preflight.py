"""Everything that can refuse a run before its first case: the selection, the tables, the device."""

import importlib.metadata
import multiprocessing
import platform
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from jax_conformance.harness.declarations import Case
from jax_conformance.harness.errors import UsageError, one_line
from jax_conformance.harness.plan import every_case, plan
from jax_conformance.harness.runner.blackbox import Wreck
from jax_conformance.harness.runner.worker import MIN_OPEN_SECONDS, Worker
from jax_conformance.harness.settings import Settings
from jax_conformance.limitations.lint import lint
from jax_conformance.limitations.schema import Limitation
from jax_conformance.limitations.tables import in_force, load_tables

# In the scratch folder: the ids that the workers are to run.
PENDING_FILE = "pending.txt"


@dataclass(frozen=True)
class Preflight:
    cases: list[Case]
    entries: list[Limitation]
    device_kind: str
    default_workers: int
    versions: dict[str, str]


def preflight(settings: Settings, start_method: str = "forkserver") -> Preflight:
    own_entries = load_tables(None, settings.limitations)
    cases = plan(settings)
    if own_entries and (problems := lint(own_entries, every_case(settings))):
        raise UsageError("\n".join(problems))
    name, kind, workers, jax_version = _probe(settings, start_method)
    entries = in_force(load_tables(name, settings.limitations), kind, jax_version)
    return Preflight(cases, entries, kind, workers, _versions() | {"jax": jax_version})


def start_process(
    target: Callable[..., None], *args: Any, method: str = "forkserver"
) -> tuple[Any, Connection]:
    """Runs `target(connection, *args)` in a process that has imported JAX and never opened a device."""
    context: Any = multiprocessing.get_context(method)
    context.set_forkserver_preload([Worker.__module__])
    ours, theirs = context.Pipe()
    process = context.Process(target=target, args=(theirs, *args), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _describe_device(sender: Connection, settings: Settings, folder: Path) -> None:
    import jax

    try:
        backend = Worker(settings, folder).backend
        sender.send((backend.name, backend.kind, backend.workers, jax.__version__))
    except UsageError as error:
        sender.send(str(error))
    except Exception as error:
        sender.send(f"cannot open {settings.device}: {one_line(error)}")


def _probe(settings: Settings, start_method: str) -> tuple[str, str, int, str]:
    """Opens the device in another process, since opening may crash or hang, and may take the chip."""
    with tempfile.TemporaryDirectory(prefix="jax-conformance-") as name:
        process, receiver = start_process(_describe_device, settings, Path(name), method=start_method)
        try:
            answer = receiver.recv()
        except EOFError:
            process.join()
            seen = Wreck.read(Path(name)).observation(
                process.exitcode, max(settings.timeout, MIN_OPEN_SECONDS)
            )
            answer = f"cannot open {settings.device}: {seen.failures[0].message}"
        process.kill()
        process.join()
        if isinstance(answer, str):
            # A plugin that fails to load says why only on stderr.
            last_words = Wreck.read(Path(name)).observation(None, 0).stderr.splitlines()[-1:]
            raise UsageError("; stderr ends: ".join([answer, *last_words]))
    return answer


def _versions() -> dict[str, str]:
    """Of Python, the oracles' libraries, and every package that is part of JAX or plugs into it."""
    versions = {"python": platform.python_version()}
    for package in importlib.metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if name in ("numpy", "scipy", "ml-dtypes", "mpmath") or any(
            w in name for w in ("jax", "libtpu", "pjrt")
        ):
            versions.setdefault(name, package.version)
    return dict(sorted(versions.items()))
