"""Imports go one way, and the suites use only the public API."""

import ast

import pytest
from support import ROOT

import jax_conformance

# A module may import its own layer and those before it.
LAYERS = [
    "harness.errors harness.dtypes harness.measures harness.settings harness.files",
    "harness.inputs harness.comparators harness.loading harness.observations",
    "harness.deviations harness.ownership",
    "harness.records harness.declarations harness.results",
    "limitations harness.plan harness.options",
    "harness.execution harness.verdict harness.reports",
    "harness.routes",
    "harness.runner suites",
    "harness.jobs",
    "harness.cli",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name.partition(".")[2] for name in names if name.startswith("jax_conformance."))


def layer(name):
    return next(
        i for i, names in enumerate(LAYERS) if f"{name}.".startswith(tuple(f"{n}." for n in names.split()))
    )


@pytest.mark.parametrize("folder", ["harness", "limitations"])
def test_the_engine_imports_one_way(folder):
    for path in (ROOT / folder).rglob("[!_]*.py"):
        own = layer(".".join(path.relative_to(ROOT).with_suffix("").parts))
        assert [name for name in imports_of(path) if layer(name) > own] == [], path


@pytest.mark.parametrize("folder", ["suites", "examples"])
def test_suites_use_only_the_public_api(folder):
    for path in (ROOT / folder).rglob("*.py"):
        if path.name == "test_conformance.py":
            continue
        private = [
            n for n in imports_of(path) if n not in jax_conformance.__all__ and not n.startswith("suites.")
        ]
        assert private == [], path
