"""Jits and runs each of JAX's own harnesses once, and judges nothing.

Usage: python bare_loop.py PART PARTS PRIMITIVE,... It prints, as JSON, the calls made for each primitive
and the CPU seconds that they took. Importing JAX and the harnesses is not counted.
"""

import json
import sys
import time
import warnings
from collections import Counter

import jax
import numpy as np
from jax._src.internal_test_util.test_harnesses import all_harnesses


def main(part: int, parts: int, primitives: set[str]) -> None:
    warnings.simplefilter("ignore")
    calls: Counter[str] = Counter()
    seconds = 0.0
    for harness in all_harnesses[part::parts]:
        primitive = harness.group_name.removeprefix("random_")
        if primitive not in primitives or not harness.filter("cpu"):
            continue
        started = time.process_time()
        try:
            args = harness.dyn_args_maker(np.random.RandomState(0))
            jax.block_until_ready(jax.jit(harness.dyn_fun)(*args))
        except Exception:
            # One that does not run costs the loop nothing.
            continue
        seconds += time.process_time() - started
        calls[primitive] += 1
    print(json.dumps({"calls": calls, "seconds": seconds}))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), set(sys.argv[3].split(",")))
