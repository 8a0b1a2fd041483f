"""`check` names the line at which a program loses its own answer."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from test_check_verdicts import spoiling

from jax_conformance import Backend
from jax_conformance.harness.judging.programs.device import Device
from jax_conformance.harness.judging.programs.judge import judge
from jax_conformance.harness.judging.programs.tracing import trace

single = np.float32
NORMAL = np.random.default_rng(0).standard_normal((4, 32), single)


def diagnosed(fn, *args, backend=Backend):
    return judge(Device(backend(), trace(fn, args)), on_verdict=id)


def line_of(fn):
    lines, start = inspect.getsourcelines(fn)
    return next(f"{__file__}:{start + i}" for i, line in enumerate(lines) if "# here" in line)


def softmax(x):
    e = jnp.exp(x)  # here
    return e / e.sum(-1, keepdims=True)


def variance(x):
    mean = x.mean(-1)
    square = (x * x).mean(-1)
    difference = square - mean * mean  # here
    return 2 * difference


def growth(x):
    factor = 1 + x  # here
    return jnp.log(factor) / x


def running_total(xs):
    def step(total, x):
        return total + x, None  # here

    return lax.scan(step, jnp.zeros((), xs.dtype), 2 * xs)[0]


def likelihood(p):
    product = jnp.prod(p)  # here
    return jnp.log(product)


def solution(a, b):
    doubled = 2 * b
    x = jnp.linalg.solve(a, doubled)  # here
    return x / 2


def recurrence(first):
    def step(value, n):
        return 1 / n - 5 * value, None  # here

    return lax.scan(step, first, jnp.arange(1.0, 10))[0]


def masked_row(x, mask):
    masked = jnp.where(mask, x, -jnp.inf)
    return jax.nn.softmax(masked)  # here


def beside_a_discarded_nan(x):
    safe = jnp.where(x > 0, jnp.log(x), 0)
    return safe + jnp.arcsin(x)  # here


def out_of_support(x):
    return jax.scipy.stats.expon.logpdf(x).sum()  # here


def intervals(times):
    seconds = times.astype("float32")
    return seconds[1:] - seconds[:-1]  # here


def series(x):
    def step(n, state):
        total, term = state
        return total + term, term * x / n  # here

    return lax.fori_loop(1, 80, step, (0 * x, 1 + 0 * x))[0]


HILBERT = single(1 / (np.add.outer(np.arange(8), np.arange(8)) + 1))


@pytest.mark.parametrize(
    ("fn", "args", "kind", "is_curable"),
    [
        (softmax, [60 * NORMAL], "overflow", True),
        (softmax, [600 * NORMAL], "overflow", True),
        (variance, [1000 + NORMAL], "cancellation", True),
        (growth, [single([1e-6, 3e-7, 2e-5])], "absorption", True),
        (running_total, [np.ones(600, jnp.bfloat16)], "absorption", True),
        (likelihood, [np.full(2000, 0.3, single)], "underflow", True),
        (solution, [HILBERT, NORMAL[0, :8]], "ill-conditioned", True),
        (recurrence, [single(np.log(1.2))], "cancellation", True),
        (intervals, [1_700_000_000 + 7 * np.arange(40, dtype="int32")], "cancellation", True),
        (series, [single(-15)], "cancellation", True),
        (masked_row, [NORMAL, np.arange(4)[:, None] > 0], "nan", False),
        (beside_a_discarded_nan, [NORMAL], "nan", False),
        (out_of_support, [NORMAL], "infinity", False),
    ],
)
def test_the_first_finding_is_the_line_that_loses_the_answer(fn, args, kind, is_curable):
    findings = diagnosed(fn, *args)
    first, cures = findings.unstable[0], [each.cured for each in findings.unstable]
    assert (first.source, first.kind, first.cured > 0.8) == (line_of(fn), kind, is_curable)
    assert (
        cures == sorted(cures, reverse=True)
        and findings.verdict != "wrong"
        and "chaotic" not in str(findings)
    )


def test_a_nan_that_a_where_discards_is_a_finding_only_in_the_gradient():
    def root(x):
        roots = jnp.sqrt(x)  # here
        return jnp.where(x > 0, roots, 0).sum()

    assert diagnosed(root, NORMAL).unstable == []
    for x, operand in ((NORMAL, "sqrt(-"), (np.abs(NORMAL) * (NORMAL > 0), ", 0) gives inf")):
        findings = diagnosed(jax.grad(root), x)
        (found,) = findings.unstable
        assert findings.verdict == "right" and found.source == line_of(root) and operand in found.message


def test_the_line_that_leads_to_an_infinity_comes_before_its_birth():
    def loss(x):
        complement = 1 - jax.nn.sigmoid(x)  # here
        return jnp.log(complement).mean()

    cause, birth = diagnosed(loss, single([1, 20])).unstable
    assert (cause.kind, cause.source, birth.kind, birth.cured) == (
        "cancellation",
        line_of(loss),
        "infinity",
        0,
    )


def test_two_lines_are_ranked_by_what_each_removes():
    def both(x, y):
        slight = (x + 3e3) - 3e3
        grave = (y + 3e4) - 3e4  # here
        return jnp.stack([slight, grave])

    def mirrored(x, y):
        grave = (y + 3e4) - 3e4  # here
        slight = (x + 3e3) - 3e3
        return jnp.stack([slight, grave])

    for fn in (both, mirrored):
        assert diagnosed(fn, NORMAL, NORMAL).unstable[0].source == line_of(fn)


def test_a_loss_inside_a_library_names_the_users_line_and_the_librarys():
    eqx = pytest.importorskip("equinox")

    def normalised(x):
        return eqx.nn.RMSNorm(32, eps=0.0)(x)  # here

    first = diagnosed(normalised, 1e-30 * NORMAL[0]).unstable[0]
    assert (first.source, first.kind) == (line_of(normalised), "underflow") and "in equinox/" in first.message


def test_a_harmless_solve_is_not_blamed_for_its_line():
    def ratio(a, x):
        return jnp.linalg.solve(a, jnp.exp(x) - 1)

    assert diagnosed(ratio, np.eye(2, dtype=single), single([1e-5, 2e-5])).unstable[0].kind == "cancellation"


def test_only_chaos_is_called_chaotic():
    def logistic(x):
        return lax.fori_loop(0, 100, lambda _, x: 3.9 * x * (1 - x), x)  # here

    findings = diagnosed(logistic, np.linspace(0.1, 0.9, 8, dtype=single))
    assert findings.verdict == "undecided"
    assert [(each.kind, each.source) for each in findings.unstable] == [("chaotic", line_of(logistic))]


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (jax.nn.softmax, 60 * NORMAL),
        (lambda x: jnp.var(x, -1), 1000 + NORMAL),
        (lambda x: jax.nn.log_softmax(jnp.where(x > -1, x, -jnp.inf)), NORMAL),
        (lambda x: jnp.tanh(x @ x.T / 8), NORMAL.astype(jnp.bfloat16)),
        (lambda x: (x - x.mean()).sum(), NORMAL),
        (lambda x: jnp.abs(jnp.fft.rfft(x)), single(np.hanning(256) * np.sin(np.arange(256)))),
        (lambda x: 2 * x, single([1, np.nan, np.inf])),
    ],
)
def test_a_sound_program_gets_no_finding(fn, x):
    assert diagnosed(fn, x).unstable == []


def test_a_fault_of_the_device_is_not_put_down_to_the_program():
    findings = diagnosed(lambda x: jnp.exp(x) - 1, NORMAL, backend=spoiling("exp"))
    assert (findings.verdict, findings.unstable) == ("wrong", [])


def test_the_digits_fall_at_the_line_that_loses_them():
    findings = diagnosed(variance, 1000 + NORMAL)
    number = findings.unstable[0].number
    assert all((row.digits < 3) == (row.number >= number) for row in findings.equations)
