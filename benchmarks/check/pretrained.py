"""Times `check` on pretrained models, and takes the peak memory of its worker.

Usage: python benchmarks/check/pretrained.py [distilgpt2] [gpt2], on an idle machine. It needs what
examples/distilgpt2.py does.

distilgpt2, the default, is checked with 1, 3 and 6 layers. gpt2 (550 MB) is checked at 128 tokens, on a clean
CPU and on one where a fused product of one layer is 2% too large. It exits 1 unless the first verdict is
right and the second wrong.
"""

import resource
import runpy
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from defects import Scaled, width_of
from faulty_fusion import FaultyFusion
from fused_layers import Program
from jax.extend import core

from jax_conformance.harness.device.supervisor import Opener, Supervisor
from jax_conformance.harness.device.worker import Worker
from jax_conformance.harness.model.settings import Settings
from jax_conformance.harness.runs.checking import check_here, from_files

EXAMPLE = Path(__file__).parents[2] / "examples" / "distilgpt2.py"
GPT2, GPT2_LAYERS, GPT2_TOKENS = "openai-community/gpt2", 12, 128
# Counted from 0. Only the last product of each layer's MLP contracts so many terms.
FAULTY_LAYER, MLP_WIDTH = 6, 3072
MORE_TEXT = (
    " States. He took office in January, in the middle of the worst financial crisis since the Great "
    "Depression, and spent much of his first year on a plan to rescue the banks and the car makers. In 2010 "
    "he signed a law that extended health insurance to millions of people, although no member of the other "
    "party had voted for it. That autumn his own party lost its majority in the House of Representatives, "
    "and for the next six years the two sides argued about taxes, spending and the national debt. He was "
    "elected to a second term in 2012."
)


def is_mlp_output(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name == "dot_general" and width_of(eqn) == MLP_WIDTH


def with_marked_layer(fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any]:
    """The same function, in which one layer's last product leaves its result type unsaid.

    All layers have the same equations, and a layer's place is lost when a part is compiled. A parameter stays
    with its equation, whatever the arguments are. This one means float32 either way.
    """
    closed = jax.make_jaxpr(fn)(*args)
    eqns = list(closed.jaxpr.eqns)
    index = [i for i, eqn in enumerate(eqns) if is_mlp_output(eqn)][FAULTY_LAYER]
    eqns[index] = eqns[index].replace(params={**eqns[index].params, "preferred_element_type": None})
    marked = core.jaxpr_as_fun(closed.replace(jaxpr=closed.jaxpr.replace(eqns=eqns)))
    return lambda *args: marked(*jax.tree.leaves(args))[0]


class OneFaultyLayer(FaultyFusion):
    """The marked product is 2% too large where it is compiled with the addition of its bias."""

    def __init__(self) -> None:
        super().__init__("dot_general", "add", Scaled(1.02))

    def has_faulty_kernel(self, eqn: core.JaxprEqn) -> bool:
        return is_mlp_output(eqn) and eqn.params["preferred_element_type"] is None


def gpt2_program() -> Program:
    example = runpy.run_path(str(EXAMPLE))
    tokens = example["load_tokenizer"](GPT2).encode(example["TEXT"] + MORE_TEXT).ids
    args = example["load_params"](GPT2_LAYERS, GPT2, prefix=""), np.array(tokens[:GPT2_TOKENS], np.int32)
    return with_marked_layer(example["forward"], args), args


def peak_gigabytes(worker: Worker) -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def verdict_of(title: str, load: Callable[[], tuple[Program, None]], opener: Opener | None = None) -> str:
    started = time.perf_counter()
    with Supervisor(Settings(), opener) as process:
        findings = process.call(check_here, load, {}, True)
        seconds, peak = time.perf_counter() - started, process.call(peak_gigabytes)
    culprits = " ".join(culprit.primitive for culprit in findings.culprits) or "none"
    print(
        f"{title}: {findings.verdict}, culprits: {culprits}, {len(findings.equations)} equations, "
        f"{seconds:.0f} s, {peak:.1f} GB",
        flush=True,
    )
    return findings.verdict


def distilgpt2() -> bool:
    """It is only timed, and has no target."""
    for name in ("one_layer", "three_layers", "program"):
        verdict_of(name, partial(from_files, f"{EXAMPLE}:{name}", None))
    return True


def load() -> tuple[Program, None]:
    return gpt2_program(), None


def gpt2() -> bool:
    clean = verdict_of("gpt2 on a clean CPU", load)
    faulty = verdict_of(f"gpt2 with a fault in layer {FAULTY_LAYER}", load, OneFaultyLayer)
    return (clean, faulty) == ("right", "wrong")


MODELS = {"distilgpt2": distilgpt2, "gpt2": gpt2}


def main(words: Sequence[str]) -> int:
    if unknown := [word for word in words if word not in MODELS]:
        print(f"error: no model is named {unknown[0]}; choose from {', '.join(MODELS)}", file=sys.stderr)
        return 2
    missed = [word for word in words or ["distilgpt2"] if not MODELS[word]()]
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
