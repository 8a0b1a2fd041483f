"""Writes a shrunk fault as a script that a compiler's maintainers can run."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from jax_conformance.harness.device.meshes import MESH_AXES
from jax_conformance.harness.judging.sources.attempts import Fault
from jax_conformance.harness.judging.sources.determinacy import is_rounded
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.errors import printable
from jax_conformance.harness.model.loading import is_file_name
from jax_conformance.harness.model.ownership import SCRIPT_DOCSTRING, sealed
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.causes import Shrunk
from jax_conformance.harness.reduction.literals import array_source
from jax_conformance.harness.reduction.spelling import spec_source
from jax_conformance.harness.semantics.rule import Arrays

LONGEST_COMMENT = 600


def files_of(shrunk: Shrunk, settings: Settings, *, is_platform: bool) -> dict[str, str]:
    """By suffix, and sealed."""
    fault = shrunk.fault
    ending, remark = _assertions(fault, shrunk.expected), f": {fault.failure.message}"
    script = script_of(fault.program, fault.failure.kind, ending, settings, remark, is_platform=is_platform)
    return {".py": script} | ({".mlir": sealed(shrunk.stablehlo, "// {}")} if shrunk.stablehlo else {})


def script_of(
    program: Program,
    kind: str,
    ending: Sequence[str],
    settings: Settings,
    remark: str = "",
    *,
    is_platform: bool,
) -> str:
    """Sealed. `ending` judges `got`. A device that is no JAX platform is reached through its backend."""
    flags = f" and XLA_FLAGS={os.environ['XLA_FLAGS']}" if os.environ.get("XLA_FLAGS") else ""
    imports = ["import jax", "import numpy as np"]
    imports += ["from jax import lax"] if "lax." in program.source else []
    imports += ["from jax.sharding import PartitionSpec as P"] if program.mesh else []
    setup = ['jax.config.update("jax_enable_x64", True)'] if program.x64 else []
    if kind == "timeout":
        imports.insert(0, "import faulthandler")
        setup.append(f"faulthandler.dump_traceback_later({settings.timeout:g}, exit=True)")
    opening, call = (_on_platform if is_platform else _on_backend)(program, settings)
    parts = [
        [
            SCRIPT_DOCSTRING,
            _comment(f"On {settings.device}, with JAX {jax.__version__}{flags}{remark}"),
        ],
        imports + ([] if is_platform else ["from jax_conformance import open_device"]),
        setup + opening,
        [program.source],
        [*call, *ending],
    ]
    return sealed("\n\n".join("\n".join(lines) for lines in parts), "# {}")


def _comment(text: str) -> str:
    return f"# {' '.join(printable(text).split())[:LONGEST_COMMENT]}"


def _arguments(program: Program) -> list[str]:
    texts = list(map(array_source, program.args))
    if program.mesh:
        texts = [
            f"jax.device_put({x}, {spec_source(spec)})" for x, spec in zip(texts, program.specs, strict=True)
        ]
    return (
        [f"args = [{', '.join(texts)}]"]
        if len(texts) < 2
        else ["args = [", *(f"    {x}," for x in texts), "]"]
    )


def _mesh(program: Program, devices: str) -> list[str]:
    grid = f"np.reshape({devices}[:{math.prod(program.mesh)}], {program.mesh})"
    names = str(MESH_AXES[: len(program.mesh)]).replace("'", '"')
    return [f"jax.set_mesh(jax.sharding.Mesh({grid}, {names}))"] if program.mesh else []


def _on_platform(program: Program, settings: Settings) -> tuple[list[str], list[str]]:
    devices = f"jax.devices({json.dumps(settings.device)})"
    opening = _mesh(program, devices) or [f'jax.config.update("jax_default_device", {devices}[0])']
    if program.mesh and settings.device == "cpu":
        opening.insert(0, f'jax.config.update("jax_num_cpu_devices", {math.prod(program.mesh)})')
    donation = f", donate_argnums={program.donated}" if program.donated else ""
    return opening, [*_arguments(program), f"got = jax.jit(f{donation})(*args)"]


def _on_backend(program: Program, settings: Settings) -> tuple[list[str], list[str]]:
    source, _, name = settings.device.rpartition(":")
    device = f"{Path(source).resolve()}:{name}" if is_file_name(source) else settings.device
    topology = f", topology={settings.topology!r}" if settings.topology else ""
    opening = [f"backend = open_device({device!r}{topology})", *_mesh(program, "backend.devices")]
    call = _arguments(program)
    call += [] if program.mesh else ["args = [backend.put(np.asarray(x), backend.devices[0]) for x in args]"]
    call += [f'f.jit_options = {{"donate_argnums": {program.donated}}}'] if program.donated else []
    return opening, [*call, "got = backend.run(backend.compile(f, args), args)"]


def _assertions(fault: Fault, expected: Arrays) -> Sequence[str]:
    if fault.observed is None:
        lines = [
            _assertion(f"got[{i}]", array_source(x), x) for i, x in enumerate(expected) if not is_rounded(x)
        ]
        if fault.failure.kind == "wrong":
            kept = [(i, x) for i, x in enumerate(fault.program.args) if i not in fault.program.donated]
            lines += [_assertion(f"args[{i}]", array_source(x), x) for i, x in kept]
            lines += [
                f'assert (got[{i}].shape, got[{i}].dtype) == ({x.shape}, "{x.dtype}")'
                for i, x in enumerate(expected)
                if not is_rounded(x)
            ]
        return lines or ["jax.block_until_ready(got)"]
    right, observed, got = expected[fault.output], fault.observed, f"got[{fault.output}]"
    margin = _margin(observed, right) if is_rounded(right) else 0
    right = dtypes.cast(right, observed.dtype)
    lines = [_comment(f"It gave {array_source(observed)}"), f"right = {array_source(right)}"]
    if not fault.program.mesh:
        return [*lines, _assertion(got, "right", right, margin)]
    each = _assertion("shard.data", "right[shard.index]", right, margin)
    return [*lines, f"for shard in {got}.addressable_shards:", f"    {each}"]


def _margin(observed: np.ndarray, right: np.ndarray) -> float:
    """Half of the error that was seen, which is far more than rounding. A wrong NaN has no size."""
    with np.errstate(all="ignore"):
        errors, sizes = np.abs(dtypes.widen(observed) - right), np.abs(right[np.isfinite(right)])
    usual = dtypes.eps(observed.dtype) ** 0.5 * sizes.max(initial=0)
    return float(min(errors.max() / 2, usual) if np.isfinite(errors).all() else usual)


def _assertion(got: str, right: str, like: np.ndarray, margin: float = 0) -> str:
    # NumPy's tests do not know the NaN of bfloat16.
    if dtypes.is_inexact(like.dtype) and like.dtype.kind == "V":
        got, right = f"np.float32({got})", f"np.float32({right})"
    if margin:
        return f"np.testing.assert_allclose({got}, {right}, rtol=0, atol={margin:.2g})"
    return f"np.testing.assert_array_equal({got}, {right})"
