"""Imports go one way, and the suites use only the public API."""

import ast
import inspect
import shutil
import subprocess
import sys

import pytest
from support import ROOT

import jax_conformance

# A folder may import itself and those before it.
LAYERS = [
    "model",
    "semantics",
    "tables",
    "device",
    "judging",
    "reduction",
    "fuzzing",
    "runs",
    "reports",
    "commands",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name.partition(".")[2] for name in names if name.startswith("jax_conformance."))


def test_the_engine_imports_one_way():
    assert [path.name for path in (ROOT / "harness").glob("*.py")] == ["__init__.py"]
    for path in (ROOT / "harness").glob("*/**/*.py"):
        own = LAYERS.index(path.relative_to(ROOT).parts[1])
        layers = {name.split(".")[1] for name in imports_of(path) if name.startswith("harness.")}
        assert layers <= set(LAYERS[: own + 1]), path


@pytest.mark.parametrize("module", [jax_conformance.dtypes, jax_conformance.inputs])
def test_a_public_module_exports_each_name_that_it_defines(module):
    statements = ast.parse(inspect.getsource(module)).body
    names = [each.name for each in statements if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    names += [each.targets[0].id for each in statements if isinstance(each, ast.Assign)]
    assert set(module.__all__) == {name for name in names if not name.startswith("_")}


def test_the_tables_hold_no_code():
    assert not list((ROOT / "limitations").rglob("*.py"))


def test_a_clone_without_symlinks_says_so_and_builds_no_wheel(tmp_path):
    package = tmp_path / "jax_conformance"
    shutil.copytree(ROOT / "jax_conformance", package, symlinks=True)
    for name in ("harness", "limitations", "suites"):
        # What git writes where it may not make a link.
        (package / name).unlink()
        (package / name).write_text(f"../{name}")
    for name in ("run_conformance.py", "setup.cfg", "setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    for words in (["run_conformance.py", "--help"], ["-c", build]):
        done = subprocess.run([sys.executable, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 2
        assert done.stderr.count("\n") == 1
        assert "symlinks" in done.stderr
    assert not list(tmp_path.rglob("*.whl"))


@pytest.mark.parametrize(
    ("folder", "allowed"),
    # The error models behind the rules also bound functions that are no primitives, such as `det`.
    [
        (
            "suites",
            (
                "suites.",
                "harness.semantics.",
                "harness.model.comparators.Within",
                "harness.model.formats.",
                # What the judge of a sweep takes, and the seed of its fixed points.
                "harness.model.records.Partial",
                "harness.model.records.Pointwise",
                "harness.model.declarations.stable_hash",
                # The `programs` suite keeps what `fuzz` generates.
                "harness.judging.sources.",
                "harness.model.declarations.Grid",
                "harness.model.declarations.Declaration",
                "harness.model.records.Placement",
            ),
        ),
        ("examples", "suites."),
    ],
)
def test_suites_use_only_the_public_api_and_the_rules(folder, allowed):
    for path in (ROOT / folder).rglob("*.py"):
        names = [name for name in imports_of(path) if name not in jax_conformance.__all__]
        assert path.name == "test_conformance.py" or all(name.startswith(allowed) for name in names), path
