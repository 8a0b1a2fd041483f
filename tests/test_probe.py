"""Each experiment, against backends built to differ in just what it measures."""

import numpy as np
import pytest
from support import faulty

from jax_conformance import Backend, dtypes
from jax_conformance.harness.device.probe import experiments
from jax_conformance.harness.model.formats import as_pairs


class OnHost(Backend):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def compile(self, fn, args):
        return self.fn

    def run(self, program, args):
        with np.errstate(all="ignore"):
            return program(*map(np.asarray, args))

    def holds(self, output):
        return True


def via(dtype, x):
    return x.astype(dtype).astype(x.dtype)


def flush(x):
    return np.where(abs(x) < dtypes.tiny(x.dtype), 0, x)


@pytest.mark.parametrize(
    ("name", "fn", "finding"),
    [
        ("dtype float64", np.multiply, "works"),
        ("dtype float64", lambda a, b: (a * b).astype("float32"), "narrowed to float32"),
        ("dtype float64", lambda a, b: via("float32", a * b), "silently narrowed: 24 of 53 significant bits"),
        ("dtype float64", lambda a, b: as_pairs(a * b), "emulated by two float32 values: 49 of 53"),
        ("float64 range", np.multiply, "whole"),
        ("float64 range", lambda a, b: as_pairs(a * b), "2^-126 to 2^128, as float32"),
        ("dtype int64", lambda a, b: via("int32", a * b), "silently narrowed"),
        ("float32 matmul, default precision", np.matmul, "24 significant bits"),
        ("float32 matmul, default precision", lambda a, b: via("bfloat16", a) @ b, "8 significant bits"),
        ("float32 matmul, high precision", lambda a, b: a @ via("float16", b), "11 significant bits"),
        ("float32 subnormals", np.multiply, "arguments kept, results kept"),
        ("float32 subnormals", lambda a, b: flush(a) * b, "arguments read as zero, results kept"),
        ("float32 subnormals", lambda a, b: flush(a * b), "arguments kept, results flushed"),
        ("float32 a * b + c", lambda a, b, c: a * b + c, "rounded twice"),
        ("float32 a * b + c", lambda a, b, c: a.astype("float64") * b + c, "fused"),
        ("float to int rounds", lambda x: x.astype("int32"), "toward zero"),
        ("float to int rounds", lambda x: np.rint(x).astype("int32"), "to nearest, ties to even"),
        ("float to int rounds", lambda x: np.floor(x).astype("int32"), "down"),
        (
            "float to int out of range",
            lambda x: np.full(3, -(2**31)),
            "±3e9 became -2147483648 and -2147483648",
        ),
        ("NaN in sort", np.sort, "last"),
        ("NaN in sort", lambda x: np.roll(np.sort(x), 1), "first"),
        ("NaN in reduce_max of 8", np.max, "propagates"),
        ("NaN in reduce_max of 8", np.nanmax, "ignored"),
    ],
)
def test_a_difference_is_seen(name, fn, finding):
    assert dict(experiments())[name](OnHost(fn)).startswith(finding)


def test_the_command_reports_refusals_and_outlives_a_crash(cli):
    process = cli("probe", faulty("Narrow"))
    findings = {
        name: text.strip() for name, _, text in (line.partition(":") for line in process.stdout.splitlines())
    }
    assert process.returncode == 0 and list(findings) == [name for name, _ in experiments()]
    assert findings["dtype float32"] == "works"
    assert findings["dtype float64"] == "refused: TypeError: no float64"
    assert findings["dtype complex128"] == "the process died of SIGABRT"
