"""The cases of `jax.scipy.stats` cover it, agree with SciPy, and reject what is slightly wrong."""

import inspect
from operator import attrgetter

import jax.scipy.stats
import mpmath as mp
import numpy as np
import pytest
from scipy import stats
from support import failed_checks, observe

from jax_conformance.harness.judging.oracle import judge
from jax_conformance.harness.model.declarations import Declaration
from jax_conformance.suites.scipy import multivariate
from jax_conformance.suites.scipy import stats as univariate

LEFT_OUT = {
    "mode": "a statistic of a sample, made of sorting and counting, which `lax` covers",
    "rankdata": "a statistic of a sample, made of sorting and counting, which `lax` covers",
    "sem": "a statistic of a sample, made of sums, which `lax` covers",
    "gaussian_kde.resample": "made of `choice` and `multivariate_normal`, which `random` covers",
    "gaussian_kde.integrate_box": "only raises NotImplementedError",
    "gaussian_kde.set_bandwidth": "only raises NotImplementedError",
    "gaussian_kde.tree_flatten": "computes nothing",
    "gaussian_kde.tree_unflatten": "computes nothing",
}


def public(namespace):
    return {name: getattr(namespace, name) for name in dir(namespace) if not name.startswith("_")}


def functions_of_jax():
    for name, member in public(jax.scipy.stats).items():
        if inspect.ismodule(member) or inspect.isclass(member):
            yield from (f"{name}.{method}" for method, value in public(member).items() if callable(value))
        else:
            yield name


def cases():
    found = [*vars(univariate).values(), *vars(multivariate).values()]
    return [case for each in found if isinstance(each, Declaration) for case in each.cases("scipy")]


def failures(harness, backend):
    """The inputs on which `backend`, a function of doubles, fails when its result is rounded to float32."""
    found = set()
    with np.errstate(all="ignore"):
        for name, build in harness.inputs.items():
            args = build(np.random.default_rng(0))
            result = np.asarray(backend(*(arg.astype(float) for arg in args)), np.float32)
            if not all(measure.ok for measure in judge(harness, "float32", args, result)):
                found.add(name)
    return found


def test_every_function_is_covered_or_left_out_with_a_reason():
    functions, covered = set(functions_of_jax()), {case.primitive for case in cases()}
    assert functions - covered == set(LEFT_OUT)


def test_each_log_density_and_distribution_function_is_differentiated():
    methods = ("logpdf", "logpmf", "cdf", "sf", "logcdf", "logsf")
    wanted = {name for name in functions_of_jax() if name.partition(".")[2] in methods}
    found = {case.primitive for case in cases() if case.variant == "grad"}
    assert wanted <= found


@pytest.mark.parametrize("key", univariate.ROWS)
def test_a_definition_agrees_with_scipy_at_ordinary_points(key):
    row = univariate.ROWS[key]
    args = row.regions["central"](np.random.default_rng(0), 6, "float64")
    with mp.workprec(128):
        defined = [float(row.definition(*map(mp.mpf, point))) for point in zip(*args, strict=True)]
    np.testing.assert_allclose(defined, row.call(attrgetter(key.partition("/")[0])(stats), *args), rtol=1e-9)


@pytest.mark.parametrize(
    ("primitive", "wrong", "caught_by"),
    [
        ("norm.sf", lambda *args: 1 - stats.norm.cdf(*args), "right_tail"),
        ("norm.logcdf", lambda *args: np.log(stats.norm.cdf(*args)), "left_far"),
        ("logistic.cdf", lambda *args: stats.logistic.cdf(*args) * (1 + 1e-4), "central"),
        ("logistic.logpdf", lambda x, loc, scale: stats.logistic.logpdf((x - loc) / scale), "central"),
        (
            "expon.logpdf",
            lambda x, *rest: np.where(x > rest[0], stats.expon.logpdf(x, *rest), -np.inf),
            "edges",
        ),
        ("geom.logpmf", lambda k, p, loc: (k - loc - 1) * np.log1p(-p) + np.log(p), "sure"),
    ],
)
def test_scipy_passes_and_a_careless_formula_fails(primitive, wrong, caught_by):
    harness = univariate.distribution.build(primitive, "float32")
    assert not failures(harness, attrgetter(primitive)(stats))
    assert caught_by in failures(harness, wrong)


def test_a_slightly_wrong_derivative_by_scale_fails(monkeypatch):
    right = jax.scipy.stats.expon.logpdf

    def wrong(x, loc, scale):
        return right(x, loc, scale + 1e-3 * (scale - jax.lax.stop_gradient(scale)))

    monkeypatch.setattr(jax.scipy.stats.expon, "logpdf", wrong)
    failed = failed_checks(
        observe(univariate.distribution.build("expon.logpdf", "float32", order=1), variant="grad")
    )
    assert {check.removeprefix("accuracy-") for check in failed} == {"d2-forward", "d2-reverse"}


@pytest.mark.parametrize(
    ("harness", "by_scipy"),
    [
        # The `grad` variant has no point on the boundary, where SciPy refuses a shape below 1.
        (
            multivariate.dirichlet.build("dirichlet.logpdf", "float32", "whole", "grad"),
            stats.dirichlet.logpdf,
        ),
        (
            multivariate.dirichlet.build("dirichlet.pdf", "float32", "last_implied", "grad"),
            stats.dirichlet.pdf,
        ),
        (
            multivariate.multinomial.build("multinomial.logpmf", "float32", "batch", "jit"),
            lambda x, n, p: stats.multinomial.logpmf(x, int(n), p),
        ),
        (
            multivariate.multivariate_normal.build("multivariate_normal.logpdf", "float32", "matrix"),
            stats.multivariate_normal.logpdf,
        ),
        (
            multivariate.kernel_estimate.build("gaussian_kde.logpdf", "float32", "scott", True),
            lambda data, weights, x: stats.gaussian_kde(data, weights=weights).logpdf(x),
        ),
    ],
)
def test_scipy_passes_a_multivariate_case_unless_it_is_slightly_off(harness, by_scipy):
    assert not failures(harness, by_scipy)
    assert failures(harness, lambda *args: by_scipy(*args) * (1 + 3e-4))


@pytest.mark.parametrize(
    ("key", "args", "closed_form"),
    [
        ("gamma.logsf", (1e6, 2, 0, 1), -1e6 + np.log1p(1e6)),
        ("chi2.logsf", (1e30, 2, 0, 1), -5e29),
        ("gamma.logcdf", (1e-200, 3, 0, 1), -600 * np.log(10) - np.log(6)),
        ("gumbel_r.logsf", (1e4, 0, 1), -1e4),
        ("gumbel_l.logcdf", (-1e4, 0, 1), -1e4),
    ],
)
def test_a_definition_holds_where_scipy_underflows(key, args, closed_form):
    with mp.workprec(128):
        assert float(univariate.ROWS[key].definition(*map(mp.mpf, args))) == pytest.approx(
            closed_form, rel=1e-12
        )
