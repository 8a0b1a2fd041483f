"""The script that shows a kernel's wrong elements, and the file of its arguments."""

import io
from pathlib import Path

import numpy as np

from jax_conformance.harness.judging.against.modes import FORWARD, REVERSE, VALUES, Counterexample
from jax_conformance.harness.judging.sources.program import Program
from jax_conformance.harness.model.files import checksum_of
from jax_conformance.harness.model.loading import is_file_name
from jax_conformance.harness.model.ownership import KERNEL_DOCSTRING, sealed
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.reduction.script import comment, compiling, opening

_DERIVATIVES = {
    FORWARD: "    _, tangents, values = jax.jvp(floats, point, list(directions), has_aux=True)\n"
    "    return [*values, *tangents]",
    REVERSE: "    _, pull_back, values = jax.vjp(floats, *point, has_aux=True)\n"
    "    return [*values, *pull_back(list(directions))]",
}


def kernel_files(found: Counterexample, program: str, settings: Settings) -> dict[str, str | bytes]:
    """By suffix. Keys stay as the user's function builds them."""
    arrays = [x for x in found.input.flat([found.mode]) if not x.dtype.names]
    # NumPy cannot store bfloat16 and the other narrow types.
    plain = (x.astype("f4") if x.dtype.kind == "V" else x for x in arrays)
    np.savez_compressed(data := io.BytesIO(), *plain, right=found.right, allowed=found.allowed)
    is_platform, types = found.calling.is_platform, [x.dtype.name for x in arrays]
    imports = [*(f"import {name}" for name in ("pkgutil", "runpy", "sys")), "from pathlib import Path", ""]
    imports += ["import jax", "import numpy as np"]
    setup, compiled, run = compiling(Program("", []), settings, is_platform)
    parts = [
        [KERNEL_DOCSTRING, comment(f"On {settings.device}: {found.words}")],
        imports + ([] if is_platform else ["from jax_conformance import open_device"]),
        [
            *opening(Program("", []), settings, is_platform),
            *_loading(program),
            "leaves, tree = jax.tree.flatten(given)",
            f'stored = np.load(Path(__file__).with_suffix(".npz"))  # sha256 {checksum_of(data.getvalue())}',
            f'args = [stored[f"arr_{{i}}"].astype(dtype) for i, dtype in enumerate({types})]',
            *([] if is_platform else ["args = [backend.put(x, backend.devices[0]) for x in args]"]),
        ],
        [_functions(found)],
        [
            'right, allowed = stored["right"], stored["allowed"]',
            *setup,
            f"got = np.asarray({run.format(compiled)}[{found.result}]).astype(right.dtype)",
            *(["got = (got + got.conj().mT) / 2"] if found.is_symmetric else []),
            "is_open = np.isinf(allowed) | np.isnan(right)",
            "is_right = is_open | (got == right) | (abs(got * 1.0 - right) <= allowed)",
            'assert is_right.all(), f"{got[~is_right]} for {right[~is_right]}"',
        ],
    ]
    script = "\n\n".join("\n".join(lines) for lines in parts)
    return {".py": sealed(script, "# {}"), ".npz": data.getvalue()}


def _loading(program: str) -> list[str]:
    source, _, name = program.rpartition(":")
    if not is_file_name(source):
        return [f"kernel, given = pkgutil.resolve_name({f'{source}:{name}'!r})()"]
    path = Path(source).resolve()
    return [
        f"sys.path.append({str(path.parent)!r})",
        f"kernel, given = runpy.run_path({str(path)!r})[{name!r}]()",
    ]


def _functions(found: Counterexample) -> str:
    calling = found.calling
    stored = [place for place, x in zip(calling.arrays, found.input.arrays, strict=True) if not x.dtype.names]
    text = f"""
def outputs(arrays):
    result = kernel(*tree.unflatten([arrays.get(i, leaf) for i, leaf in enumerate(leaves)]))
    return [x for x in jax.tree.leaves(result) if hasattr(x, "dtype")]


def f(*args):
    arrays, directions = dict(zip({stored}, args)), args[{len(stored)} :]
"""
    if found.mode == VALUES:
        return f"{text}    return outputs(arrays)\n"
    varied = [calling.arrays[i] for i in calling.varied]
    return f"""{text}    point = [arrays[i] for i in {varied}]

    def floats(*varied):
        values = outputs(arrays | dict(zip({varied}, varied)))
        return [values[i] for i in {list(calling.floats)}], values

{_DERIVATIVES[found.mode]}
"""
