"""Imports what users name on the command line or in a table: a file, a module, or a name in one."""

import importlib
import importlib.util
import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from jax_conformance.harness.model.errors import UsageError, one_line, suggestion

USER_MODULE_PREFIX = "jax_conformance_user_"


@cache
def registered(group: str) -> dict[str, EntryPoint]:
    """What installed packages offer under the entry point group `jax_conformance.<group>`."""
    return {point.name: point for point in entry_points(group=f"jax_conformance.{group}")}


def is_file_name(source: str) -> bool:
    return source.lower().endswith(".py")


@cache
def load_module(source: str) -> ModuleType:
    if is_file_name(source) and not Path(source).is_file():
        raise UsageError(f"no such file: {source}")
    try:
        return _load_file(Path(source).resolve()) if is_file_name(source) else importlib.import_module(source)
    except Exception as error:
        raise UsageError(f"cannot load {source}: {one_line(error)}") from error


def _load_file(path: Path) -> ModuleType:
    # Last, so that the file can import its neighbours and they shadow nothing.
    sys.path.append(str(path.parent))
    name = USER_MODULE_PREFIX + path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if not spec or not spec.loader:
        raise ImportError("a Python file's name ends in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_name(reference: str, group: str = "") -> Any:
    """The object named by `module:name`, `file.py:name` or an entry point of `group`; else None."""
    if group and (point := registered(group).get(reference)):
        reference = point.value
    source, _, name = reference.rpartition(":")
    if not source:
        return None
    module = load_module(source)
    if not hasattr(module, name):
        raise UsageError(
            f"{source} has no {name!r}{suggestion(name, [x for x in vars(module) if not x.startswith('_')])}"
        )
    return getattr(module, name)
