"""Programs that are kept as text in the TOML files beside this one, so that no new generator changes a case.

A record has the `source` of a function `f`, an expression for the arguments of each of its `calls`, and the
`dtype` for its id. It may have a `tier`, `x64`, and the sizes of a `mesh` with the arguments' `specs`.
Integers must wrap, and unlike in `lax`, a failure to do so is not marked unspecified.
"""

import math
import re
import tomllib
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Comparator, Exact, Harness, Requires, Spec, Ulp, dtypes, grid
from jax_conformance.harness.judging.sources.determinacy import Evaluation, is_rounded
from jax_conformance.harness.judging.sources.program import Program, function_in, namespace
from jax_conformance.harness.model.declarations import Grid
from jax_conformance.harness.model.records import Placement
from jax_conformance.harness.semantics.rule import Arrays


@cache
def stored(file: str) -> Mapping[str, Mapping[str, Any]]:
    return tomllib.loads(Path(__file__).with_name(file).read_text(encoding="utf-8"))


def grids_of(file: str) -> list[Grid]:
    return [
        grid(
            tier=record.get("tier", "standard"),
            name=[name],
            dtype=[record["dtype"]],
            x64=[record.get("x64", False)],
            variant=["sharded" if "mesh" in record else "jit"],
        )
        for name, record in stored(file).items()
    ]


def program_of(record: Mapping[str, Any]) -> Program:
    return Program(
        source=record["source"],
        calls=[list(map(np.asarray, eval(call, namespace()))) for call in record["calls"]],
        x64=record.get("x64", False),
        mesh=tuple(record.get("mesh", ())),
        specs=[tuple(spec) for spec in eval(record.get("specs", "[]"), namespace())],
    )


def harness_of(record: Mapping[str, Any]) -> Harness:
    program = program_of(record)
    inputs = {f"call{i}": partial(_given, call) for i, call in enumerate(program.calls)}
    for name in re.findall(r"\blax\.(\w+)", program.source):
        if not hasattr(lax, name):
            # This JAX cannot trace it, and the case will be skipped.
            return Harness(
                fn=_given, inputs=inputs, reference=_given, requires=Requires(api=f"jax.lax.{name}")
            )
    graph = program.graph()

    def reference(*wide: np.ndarray) -> Arrays:
        return Evaluation().run(
            graph, [dtypes.cast(x, v.dtype) for x, v in zip(wide, graph.inputs, strict=True)]
        )

    outputs = zip(reference(*program.args), graph.outputs, strict=True)
    return Harness(
        fn=function_in(program.source),
        inputs=inputs,
        reference=reference,
        tolerance=[_comparator(right, value.dtype) for right, value in outputs],
        returns=[Spec(value.dtype.name) for value in graph.outputs],
        requires=Requires(devices=math.prod(program.mesh)),
        placement=Placement(program.mesh, program.specs) if program.mesh else None,
    )


def _given(call: Arrays, _: Generator) -> tuple[np.ndarray, ...]:
    return tuple(call)


def _comparator(right: np.ndarray, dtype: np.dtype) -> Comparator:
    """Only a shrunk fault has a rounded output. It must keep half its digits: `lax` judges accuracy."""
    return (
        Ulp(dtypes.eps(dtype) ** -0.5, signed_zero=False) if is_rounded(right) else Exact(signed_zero=False)
    )
