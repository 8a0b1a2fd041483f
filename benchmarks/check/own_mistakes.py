"""The parts of the benchmark on a user's own mistakes: unstable lines, and kernels against references."""

import importlib
import inspect
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from checker import Checker, in_fresh_processes
from kernels import KERNELS
from unstable import PROGRAMS

from jax_conformance.harness.judging.programs.tracing import trace

MARK = "# loses: "
TOLERANCES = (1e-2, 1e-4)


def _unstable(names: Sequence[str]) -> list[bool]:
    check, outcomes = Checker(), []
    for name in names:
        lines, start = inspect.getsourcelines(PROGRAMS[name])
        (marked,) = (start + i for i, line in enumerate(lines) if MARK in line)
        found = check(trace(*PROGRAMS[name]())).unstable
        outcomes.append(bool(found) and found[0].source.endswith(f":{marked}"))
        if not outcomes[-1]:
            print(f"{name}: line {marked} is marked", *found or ["no finding"], sep="\n  ", flush=True)
    return outcomes


def unstable(stride: int = 1) -> bool:
    names = list(PROGRAMS)[::stride]
    named = sum(in_fresh_processes(_unstable, [names[::2], names[1::2]]))
    print(f"unstable: the first finding is the marked line in {named} of {len(names)}")
    return named >= 0.9 * len(names)


def _with_gradient(fn: Callable[..., Any], args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """What an author compares: the values and, if there is one, the gradient for a normal cotangent."""
    floats = [i for i, x in enumerate(args) if jax.dtypes.issubdtype(x.dtype, np.floating)]

    def differentiated(*args: Any) -> Any:
        given = dict(enumerate(args))
        varied = (given[i] for i in floats)
        values, pull_back = jax.vjp(
            lambda *xs: fn(*(given | dict(zip(floats, xs, strict=True))).values()), *varied
        )
        rng = np.random.default_rng(1)
        return values, pull_back(jax.tree.map(lambda x: rng.standard_normal(x.shape).astype(x.dtype), values))

    try:
        return jax.tree.leaves(jax.jit(differentiated)(*args))
    except Exception:
        return jax.tree.leaves(jax.jit(fn)(*args))


def _kernels(names: Sequence[str]) -> list[tuple[bool, str, float, list[bool]]]:
    check, outcomes = Checker(), []
    for name in names:
        kernel, started = KERNELS[name], time.perf_counter()
        fn, args = kernel.build()
        findings, seconds = check.against(fn, args, kernel.reference), time.perf_counter() - started
        if findings.verdict != ("wrong" if kernel.bug else "right"):
            print(f"{name}: {findings}", flush=True)
        pairs = list(zip(_with_gradient(fn, args), _with_gradient(kernel.reference, args), strict=False))
        rejected = [
            not all(np.allclose(np.float32(x), np.float32(y), each, each) for x, y in pairs)
            for each in TOLERANCES
        ]
        outcomes.append((bool(kernel.bug), findings.verdict, seconds, rejected))
    return outcomes


def kernels(stride: int = 1) -> bool:
    """One process, since the judge has two threads of its own."""
    outcomes = list(in_fresh_processes(_kernels, [list(KERNELS)[::stride]]))
    wrong = {}
    for has_bug, title in ((True, "with a bug"), (False, "right")):
        own = [each for each in outcomes if each[0] == has_bug]
        verdicts = Counter(verdict for _, verdict, _, _ in own)
        wrong[has_bug] = verdicts["wrong"] / max(len(own), 1)
        by_allclose = (f"{sum(each[3][i] for each in own)} at {x:g}" for i, x in enumerate(TOLERANCES))
        print(
            f"kernels: {len(own)} {title}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.items())}; "
            f"allclose rejects {' and '.join(by_allclose)}; the slowest took {max(x[2] for x in own):.0f} s"
        )
    return wrong[True] >= 0.95 and not wrong[False]


def _outside(_: None) -> list[bool]:
    check, outcomes = Checker(), []
    for name, (build, confirmed) in importlib.import_module("outside_kernels").KERNELS.items():
        started = time.perf_counter()
        findings = check.against(*build())
        shown = findings.verdict if findings else findings
        print(f"{name}, in {time.perf_counter() - started:.0f} s: {shown}", flush=True)
        outcomes.append(findings.verdict != "wrong" or bool(confirmed and confirmed()))
    return outcomes


def outside() -> bool:
    """Each `wrong` needs a confirmation that does not use the product."""
    return all(list(in_fresh_processes(_outside, [None])))
