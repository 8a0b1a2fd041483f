"""Measures `check`: its false alarms, and how well it names a fault.

Usage: python benchmarks/check/measure.py [PART ...], where a part is functions, clean, legal, faults,
miscompilations, fused, libraries, libraries-legal, libraries-tpu-model, beneath, unstable, kernels, outside
or quick. The parts on libraries, `beneath` and `outside` need requirements.txt.

It exits 1 if a part misses its target. docs/benchmarks.md has the method.
"""

import importlib
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

# Read when NumPy loads. The processes already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.append(str(Path(__file__).parent.parent / "planted"))

import jax
import numpy as np
from catalogue import LEGAL
from checker import Checker, in_fresh_processes
from functions import CALLS
from fused_faults import FAULTS
from miscompilations import MISCOMPILATIONS
from narrowing import Narrowed
from own_mistakes import kernels, outside, unstable
from programs import PROGRAMS

from jax_conformance import open_device
from jax_conformance.harness.judging.programs.findings import Findings
from jax_conformance.harness.judging.programs.tracing import Traced, trace
from jax_conformance.harness.model.settings import TPU_MODEL

SEEDS = range(5)
# The quick part takes one in so many of the functions and the programs.
QUICK_STRIDE = 8
# Each is kept to 13 bits in turn, in float32.
NARROWED = (
    *("add", "sub", "mul", "div", "integer_pow", "sqrt", "rsqrt", "exp", "log", "log1p", "tanh", "logistic"),
    *("sin", "cos", "erf_inv", "reduce_sum", "cumsum", "dot_general", "conv_general_dilated", "scatter-add"),
    *("fft", "cholesky", "triangular_solve", "lu", "qr", "eigh", "svd"),
)


# With the TPU model's arithmetic, the CPU's compiler does not finish it, and here is no time-out.
NEVER_COMPILES = "numpyro_variational_step"
WITH_OWN_PRIMITIVES = (
    *("lineax_conjugate_gradients", "lineax_least_squares_gradient", "optimistix_curve_fit"),
    *("sparse_graph_convolution_gradient", "sparse_power_iteration", "pallas_online_softmax_attention"),
)


def uses(traced: Traced, primitives: Sequence[str], dtypes: Sequence[str] = ()) -> bool:
    return any(
        equation.name in primitives and (not dtypes or equation.outputs[0].dtype_name in dtypes)
        for equation in traced.graph.walk()
    )


def tally(title: str, outcomes: Iterator[tuple[str, Findings]]) -> list[Findings]:
    found = []
    for name, findings in outcomes:
        found.append(findings)
        if not findings or findings.unstable:
            print(f"{name}: {findings}", flush=True)
    counts = Counter(findings.verdict for findings in found)
    counts["with an unstable line"] = sum(bool(findings.unstable) for findings in found)
    print(f"{title}: {len(found)} checks: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items()))
    return found


def are_stable(found: Sequence[Findings]) -> bool:
    return sum(bool(each.unstable) for each in found) <= len(found) / 20


def _functions(names: Sequence[str]) -> list[tuple[str, Findings]]:
    check = Checker()
    return [(name, check(trace(*CALLS[name](np.random.default_rng(0))))) for name in names]


def functions(stride: int = 1) -> bool:
    """A disagreement is allowed only where the CPU's table has confirmed it."""
    names = list(CALLS)[::stride]
    found = tally("functions", in_fresh_processes(_functions, [names[::2], names[1::2]]))
    confirmed = all(culprit.limitations for findings in found for culprit in findings.culprits)
    return confirmed and len([findings for findings in found if findings]) >= 300 // stride


def _on_backend(seeds: Sequence[int], job: tuple[str, Sequence[str]]) -> list[tuple[str, Findings]]:
    backend, names = job
    check, outcomes = Checker(LEGAL.get(backend)), []
    for name in names:
        for seed in seeds:
            traced = trace(*PROGRAMS[name](seed))
            if backend in LEGAL and not uses(traced, LEGAL[backend].primitives):
                break
            outcomes.append((f"{name}, seed {seed}, on {backend}", check(traced)))
    return outcomes


def no_false_alarm(
    title: str, backends: Sequence[str], seeds: Sequence[int] = SEEDS, stride: int = 1
) -> bool:
    names = list(PROGRAMS)[::stride]
    jobs = [(backend, half) for backend in backends for half in (names[::2], names[1::2])]
    found = tally(title, in_fresh_processes(partial(_on_backend, seeds), jobs))
    verdicts = [each.verdict for each in found]
    return "wrong" not in verdicts and verdicts.count("undecided") <= len(verdicts) / 10 and are_stable(found)


def _narrowed(primitives: Sequence[str], name: str) -> list[tuple[str, str, set[str]]]:
    backend = Narrowed()
    check, outcomes = Checker(backend=backend), []
    traced = trace(*PROGRAMS[name](0))
    for primitive in primitives:
        if uses(traced, [primitive], ["float32", "complex64"]):
            check.forget(backend.primitive, primitive)
            backend.primitive = primitive
            outcomes.append((primitive, name, {culprit.primitive for culprit in check(traced).culprits}))
    return outcomes


def faults(primitives: Sequence[str] = NARROWED, stride: int = 1) -> bool:
    counts: Counter[str] = Counter()
    jobs = list(PROGRAMS)[::stride]
    for primitive, program, named in in_fresh_processes(partial(_narrowed, primitives), jobs):
        outcome = "alone" if named == {primitive} else "with others" if primitive in named else "missed"
        counts[outcome] += 1
        if outcome != "alone":
            print(f"{primitive} in {program}: named {', '.join(sorted(named)) or 'nothing'}", flush=True)
    print(f"faults: {counts.total()} planted: " + ", ".join(f"{n} {how}" for how, n in counts.items()))
    return counts.total() > 0 and counts["alone"] >= 0.95 * counts.total()


def _miscompilation(name: str) -> list[bool]:
    check, fault = Checker(), MISCOMPILATIONS[name]
    is_present = not np.allclose(jax.jit(fault.fn)(*fault.args), fault.right, equal_nan=True)
    findings = check(trace(fault.fn, fault.args))
    named = [culprit.primitive for culprit in findings.culprits]
    print(
        f"{name}: {'present' if is_present else 'absent'}; {findings.verdict} {' '.join(named)}", flush=True
    )
    return [fault.primitives <= set(named) if is_present else findings.verdict == "right"]


def miscompilations() -> bool:
    return all(list(in_fresh_processes(_miscompilation, list(MISCOMPILATIONS))))


def _fused(names: Sequence[str]) -> list[tuple[str, Findings]]:
    return [(name, Checker(backend=FAULTS[name].backend())(trace(*FAULTS[name].program()))) for name in names]


def fused(stride: int = 1) -> bool:
    """A fault counts as named if its operation is among at most four culprits."""
    names, counts = list(FAULTS)[::stride], Counter[str]()
    for name, findings in in_fresh_processes(_fused, [names[::2], names[1::2]]):
        named = [culprit.primitive for culprit in findings.culprits]
        is_named = FAULTS[name].primitive in named and len(named) <= 4
        counts["named" if is_named else findings.verdict] += 1
        if not is_named:
            print(f"{name}: {findings}", flush=True)
    print(f"fused: {len(names)} planted: " + ", ".join(f"{n} {how}" for how, n in counts.items()))
    return not counts["right"] and counts["named"] >= 0.9 * len(names)


def _on_libraries(device: str, half: int) -> list[tuple[str, Findings]]:
    """The libraries are imported only now, since some open the device."""
    check = Checker(backend=open_device(device) if device == TPU_MODEL else None)
    for change in LEGAL.values() if device == "legal" else ():
        change.plant()
    programs = list(importlib.import_module("libraries").PROGRAMS.items())[half::2]
    programs = [each for each in programs if (device, each[0]) != (TPU_MODEL, NEVER_COMPILES)]
    return [
        (f"{name}, seed {seed}", check(trace(*build(seed)))) for name, build in programs for seed in SEEDS
    ]


def _beneath(name: str) -> list[bool]:
    backend = Narrowed()
    traced = trace(*importlib.import_module("libraries").PROGRAMS[name](0))
    inner = (each for each in traced.graph.walk() if each.within and each.outputs[0].dtype_name == "float32")
    backend.primitive = next((each.name for each in inner if each.name in NARROWED), "")
    named = {culprit.primitive for culprit in Checker(backend=backend)(traced).culprits}
    print(f"{backend.primitive} beneath {name}: named {', '.join(sorted(named)) or 'nothing'}", flush=True)
    return [named == {backend.primitive}]


def beneath() -> bool:
    """The first primitive of `NARROWED` within a lowering or a kernel keeps 13 bits."""
    return all(list(in_fresh_processes(_beneath, WITH_OWN_PRIMITIVES)))


def libraries(device: str) -> bool:
    found = tally(f"libraries on {device}", in_fresh_processes(partial(_on_libraries, device), [0, 1]))
    verdicts = [each.verdict for each in found]
    is_decided = verdicts.count("right") >= 0.9 * len(verdicts)
    return "wrong" not in verdicts and (device != "cpu" or (is_decided and are_stable(found)))


PARTS: dict[str, Callable[[], bool]] = {
    "functions": functions,
    "clean": partial(no_false_alarm, "clean", ["a clean CPU"]),
    "legal": partial(no_false_alarm, "legal", list(LEGAL)),
    "faults": faults,
    "miscompilations": miscompilations,
    "fused": fused,
    "beneath": beneath,
    "unstable": unstable,
    "kernels": kernels,
    "outside": outside,
    "libraries": partial(libraries, "cpu"),
    "libraries-legal": partial(libraries, "legal"),
    "libraries-tpu-model": partial(libraries, TPU_MODEL),
}


def quick() -> bool:
    met = [
        functions(QUICK_STRIDE),
        no_false_alarm("clean", ["a clean CPU"], seeds=[0], stride=QUICK_STRIDE),
        faults(["tanh", "reduce_sum"], QUICK_STRIDE),
        miscompilations(),
        fused(QUICK_STRIDE),
        unstable(QUICK_STRIDE),
        kernels(QUICK_STRIDE + 3),
    ]
    return all(met)


def main(words: Sequence[str]) -> int:
    parts = PARTS | {"quick": quick}
    if unknown := [word for word in words if word not in parts]:
        print(f"error: no part is named {unknown[0]}; choose from {', '.join(parts)}", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as cache:
        # The backends differ in one primitive, so most equations need compiling only once.
        jax.config.update("jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR", cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        missed = [word for word in words or PARTS if not parts[word]()]
    print(f"missed its target: {', '.join(missed)}" if missed else "every target is met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
