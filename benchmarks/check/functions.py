"""One small call of each of several hundred public JAX functions, inside its domain.

`CALLS[name](rng)` returns `(fn, args)`. No two names are aliases of one function.
"""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

Call = Callable[[np.random.Generator], tuple[Callable[..., Any], tuple[Any, ...]]]


class Draw:
    """An argument that is drawn at random and traced. Any other argument in the tables is static."""

    def __init__(self, make: Callable[[np.random.Generator], Any]) -> None:
        self.make = make

    def then(self, change: Callable[[Any], Any]) -> "Draw":
        return Draw(lambda rng: change(self.make(rng)))


def reals(*shape: int, low: float = -3, high: float = 3) -> Draw:
    return Draw(lambda rng: rng.uniform(low, high, shape).astype(np.float32))


def complexes(*shape: int) -> Draw:
    return reals(2, *shape).then(lambda parts: (parts[0] + 1j * parts[1]).astype(np.complex64))


def integers(*shape: int, low: int = 0, below: int) -> Draw:
    return Draw(lambda rng: rng.integers(low, below, shape, dtype=np.int32))


def several(*draws: Draw) -> Draw:
    return Draw(lambda rng: tuple(draw.make(rng) for draw in draws))


def with_values(*values: float) -> Draw:
    """A matrix with these values on its diagonal, so that no row or column is all NaN."""
    diagonal = np.resize(np.array(values, np.float32), 6)
    return reals(4, 6).then(lambda x: np.where(np.eye(4, 6, dtype=bool), diagonal, x))


def build(name: str, arguments: tuple, options: dict, rng: np.random.Generator) -> tuple[Callable, tuple]:
    function = pkgutil.resolve_name(name)

    def fn(*drawn: Any) -> Any:
        remaining = iter(drawn)
        return function(*(next(remaining) if isinstance(a, Draw) else a for a in arguments), **options)

    return fn, tuple(a.make(rng) for a in arguments if isinstance(a, Draw))


def row(names: str, /, *arguments: Any, **options: Any) -> list[tuple[str, tuple, dict]]:
    """Functions that take the same arguments."""
    return [(name, arguments, options) for name in names.split()]


REAL = reals(4, 6)
POSITIVE = reals(4, 6, low=0.2, high=4)
ABOVE_ONE = reals(4, 6, low=1.2, high=5)
WITHIN_ONE = reals(4, 6, low=-0.95, high=0.95)
PROBABILITY = reals(4, 6, low=0.05, high=0.95)
WITH_NAN = with_values(np.nan)
NOT_FINITE = with_values(np.nan, np.inf, -np.inf)
COMPLEX = complexes(4, 6)
INTEGER = integers(4, 6, low=-50, below=50)
COUNT = integers(4, 6, below=6)
TRIALS = integers(4, 6, low=6, below=15)
BOOLEAN = REAL.then(lambda x: x > 0)
VECTOR = reals(12)
SHORT = reals(4)
SORTED = VECTOR.then(np.sort)
LABELS = integers(12, below=8)
CUBE = reals(2, 4, 6)
TALL = reals(6, 4)
SIGNAL = reals(64)
SIMPLEX = reals(4, low=0.2, high=1).then(lambda p: p / p.sum())
POLYNOMIAL = reals(4, low=0.5, high=2)
# Shifted, so that it is well conditioned.
SQUARE = reals(4, 4, low=-1, high=1).then(lambda a: a + 3 * np.eye(4, dtype=np.float32))
DEFINITE = SQUARE.then(lambda a: a @ a.T)
UPPER = SQUARE.then(np.triu)
KEY = Draw(lambda rng: jax.random.key(rng.integers(2**31)))
SHAPE = (4, 6)

NUMPY = [
    row("abs arcsinh arctan cbrt ceil cos cosh deg2rad exp exp2 expm1 fabs floor frexp i0 modf", REAL),
    row("negative positive rad2deg rint sign signbit sin sinc sinh spacing square tan tanh trunc", REAL),
    row("log log10 log1p log2 reciprocal sqrt", POSITIVE),
    row("arccos arcsin arctanh", WITHIN_ONE),
    row("arccosh", ABOVE_ONE),
    row("round", REAL, 2),
    row("angle conjugate imag iscomplex isreal real sort_complex", COMPLEX),
    row("isfinite isinf isnan isneginf isposinf nan_to_num", NOT_FINITE),
    row("add arctan2 copysign heaviside hypot logaddexp logaddexp2 maximum minimum", REAL, REAL),
    row("multiply nextafter subtract", REAL, REAL),
    row("divide divmod floor_divide fmod remainder", REAL, POSITIVE),
    row("float_power power", POSITIVE, REAL),
    row("fmax fmin", WITH_NAN, REAL),
    row("ldexp", REAL, COUNT),
    row("allclose isclose", REAL, REAL, atol=1.5),
    row("array_equal array_equiv equal greater greater_equal less less_equal not_equal", COUNT, COUNT),
    row("bitwise_and bitwise_or bitwise_xor gcd lcm", INTEGER, INTEGER),
    row("bitwise_count invert", INTEGER),
    row("left_shift right_shift", INTEGER, COUNT),
    row("logical_and logical_or logical_xor", BOOLEAN, BOOLEAN),
    row("logical_not packbits", BOOLEAN),
    row("unpackbits", INTEGER.then(lambda x: x.astype(np.uint8))),
    row("clip", REAL, -1.0, 2.0),
    row("astype", REAL, np.int32),
    # Reductions, scans and statistics.
    row("argmax argmin average cumprod cumsum max mean median min prod ptp std sum var", REAL, axis=1),
    row("cumulative_prod cumulative_sum", REAL, axis=1, include_initial=True),
    row("nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin", WITH_NAN, axis=1),
    row("nanprod nanstd nansum nanvar", WITH_NAN, axis=1),
    row("all any count_nonzero", BOOLEAN, axis=0),
    row("percentile", REAL, 35.0, axis=1),
    row("quantile", REAL, SIMPLEX, axis=1),
    row("nanpercentile", WITH_NAN, 35.0, axis=1),
    row("nanquantile", WITH_NAN, 0.7, axis=1),
    row("corrcoef cov diff ediff1d gradient trapezoid unwrap", REAL),
    row("histogram histogram_bin_edges", SIGNAL, bins=5),
    row("histogram2d", SIGNAL, SIGNAL, bins=3),
    row("histogramdd", reals(30, 3), bins=2),
    row("bincount", LABELS, VECTOR, length=8),
    # Sorting, searching and sets.
    row("argsort sort", REAL),
    row("argpartition partition", VECTOR, 4),
    row("lexsort", COUNT),
    row("searchsorted", SORTED, REAL),
    row("digitize", REAL, SORTED),
    row("interp", REAL, SORTED, VECTOR),
    row("argwhere flatnonzero nonzero", BOOLEAN, size=12),
    row("unique unique_all unique_counts unique_inverse unique_values", LABELS, size=8),
    row("intersect1d setdiff1d setxor1d union1d", LABELS, LABELS, size=8),
    row("isin", COUNT, integers(3, below=6)),
    # Products and polynomials.
    row("dot matmul", REAL, TALL),
    row("inner kron vecdot", REAL, REAL),
    row("vdot", COMPLEX, COMPLEX),
    row("tensordot", CUBE, REAL),
    row("einsum", "bij,jk->bki", CUBE, TALL),
    row("matvec", TALL, SHORT),
    row("vecmat", SHORT, REAL),
    row("cross", reals(4, 3), reals(4, 3)),
    row("convolve correlate outer polyadd polymul polysub", VECTOR, SHORT),
    row("poly polyder polyint vander", SHORT),
    row("polydiv", reals(7), POLYNOMIAL),
    row("polyval", POLYNOMIAL, REAL),
    row("polyfit", VECTOR, VECTOR, 2),
    row("roots", POLYNOMIAL, strip_zeros=False),
    # Shapes and indexing.
    row("atleast_3d copy diag diagonal flip fliplr flipud matrix_transpose ravel rot90 trace", REAL),
    row("transpose tril triu unstack ones_like zeros_like", REAL),
    row("atleast_1d atleast_2d diagflat", SHORT),
    row("column_stack concatenate dstack hstack stack vstack", several(REAL, REAL)),
    row("block", several(REAL, SQUARE).then(list)),
    row("append", REAL, REAL),
    row("broadcast_arrays", CUBE, REAL),
    row("meshgrid", SHORT, VECTOR),
    row("array_split dsplit hsplit split vsplit", CUBE, 2),
    row("delete expand_dims repeat roll rollaxis tile", CUBE, 2),
    row("moveaxis swapaxes", CUBE, 0, 2),
    row("reshape", REAL, (3, 8)),
    row("broadcast_to resize", REAL, (2, 4, 6)),
    row("squeeze", reals(4, 1, 6)),
    row("pad", REAL, 2, mode="reflect"),
    row("insert", VECTOR, 3, SHORT),
    row("take", VECTOR, COUNT),
    row("take_along_axis", REAL, COUNT, axis=1),
    row("put", VECTOR, Draw(lambda rng: rng.permutation(12)[:4].astype(np.int32)), SHORT, inplace=False),
    row("put_along_axis", REAL, integers(4, 1, below=6), reals(4, 1), axis=1, inplace=False),
    row("place", REAL, BOOLEAN, SHORT, inplace=False),
    row("fill_diagonal", REAL, SHORT, inplace=False),
    row("choose", COUNT, reals(6, 4, 6), mode="clip"),
    row("compress extract", VECTOR.then(lambda x: x > 0), VECTOR, size=8),
    row("where", BOOLEAN, REAL, REAL),
    row("select", several(BOOLEAN, BOOLEAN), several(REAL, REAL)),
    row("piecewise", REAL, several(BOOLEAN).then(list), [jax.numpy.sin, 1.0]),
    row("apply_along_axis", jax.numpy.cumsum, 0, REAL),
    row("apply_over_axes", jax.numpy.sum, CUBE, (0, 2)),
    row("ravel_multi_index", several(COUNT, COUNT), (6, 6), mode="clip"),
    row("unravel_index", LABELS, (2, 4)),
    # New arrays.
    row("linspace logspace", SHORT, SHORT, 7),
    row("geomspace", POLYNOMIAL, POLYNOMIAL, 7),
    row("full", (3, 4), SHORT),
    row("full_like", REAL, reals()),
    row("arange bartlett blackman eye hamming hanning tri tril_indices triu_indices", 9),
    row("kaiser", 9, 5.0),
    row("indices", SHAPE),
]

NUMPY_LINALG = [
    row("cond det eig eigvals inv slogdet", SQUARE),
    row("cholesky eigh eigvalsh", DEFINITE),
    row("matrix_norm matrix_rank norm pinv qr svdvals vector_norm", TALL),
    row("svd", TALL, full_matrices=False),
    row("matrix_power", SQUARE, 5),
    row("solve", SQUARE, REAL),
    row("lstsq", TALL, reals(6)),
    row("multi_dot", several(REAL, TALL, SQUARE)),
    row("tensorinv", SQUARE.then(lambda a: a.reshape(2, 2, 4))),
    row("tensorsolve", SQUARE.then(lambda a: a.reshape(2, 2, 4)), reals(2, 2)),
]

NUMPY_FFT = [
    row("fft fft2 fftn hfft ifft ifft2 ifftn irfft irfft2 irfftn", COMPLEX),
    row("fftshift ifftshift ihfft rfft rfft2 rfftn", REAL),
    row("fftfreq rfftfreq", 10, 0.1),
]

NN = [
    row("celu elu gelu glu hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax mish", REAL),
    row("relu relu6 selu sigmoid silu soft_sign softmax softplus sparse_plus sparse_sigmoid", REAL),
    row("squareplus standardize", REAL),
    row("logmeanexp logsumexp", REAL, axis=1),
    row("log1mexp", POSITIVE),
    row("one_hot", LABELS, 8),
    row("dot_product_attention", reals(2, 5, 2, 4), reals(2, 5, 2, 4), reals(2, 5, 2, 4), is_causal=True),
]

SCIPY_SPECIAL = [
    row("dawsn erf erfc erfcx expit fresnel i0e i1 i1e log_ndtr ndtr sici", REAL),
    row("digamma entr exp1 expi factorial gamma gammaln spence", POSITIVE),
    row("gammasgn", REAL),
    row("erfinv", WITHIN_ONE),
    row("logit ndtri", PROBABILITY),
    row("beta betaln gammainc gammaincc kl_div poch rel_entr xlog1py xlogy", POSITIVE, POSITIVE),
    row("boxcox boxcox1p", POSITIVE, REAL),
    row("owens_t", REAL, REAL),
    row("wofz", COMPLEX),
    row("comb", TRIALS, COUNT),
    row("betainc", POSITIVE, POSITIVE, PROBABILITY),
    row("expn polygamma", integers(4, 6, low=1, below=4), POSITIVE),
    row("zeta", ABOVE_ONE, POSITIVE),
    row("multigammaln", ABOVE_ONE, 3),
    row("hyp1f1", POSITIVE, ABOVE_ONE, POSITIVE),
    row("hyp2f1", PROBABILITY, PROBABILITY, ABOVE_ONE, reals(4, 6, low=0.05, high=0.7)),
    row("bernoulli", 8),
]

SCIPY_LINALG = [
    row("det expm hessenberg inv lu lu_factor polar qr schur sqrtm svd", SQUARE),
    row("cholesky eigh", DEFINITE),
    row("solve", DEFINITE, REAL, assume_a="pos"),
    row("solve_triangular", UPPER, REAL),
    row("lu_solve", several(SQUARE, Draw(lambda rng: rng.integers(np.arange(4), 4, dtype=np.int32))), REAL),
    row("solve_sylvester", SQUARE, SQUARE, SQUARE),
    row("expm_frechet", reals(4, 4, low=-1, high=1), SQUARE),
    row("eigh_tridiagonal", SHORT, reals(3), eigvals_only=True),
    row("block_diag", REAL, SQUARE),
    row("circulant companion fiedler hankel toeplitz", POLYNOMIAL),
    row("convolution_matrix", SHORT, 6),
    row("leslie", POLYNOMIAL, reals(3, low=0.1, high=1)),
    row("dft hadamard helmert hilbert pascal", 4),
]

SCIPY_STATS = [
    row("norm.cdf norm.logcdf norm.logpdf norm.logsf norm.pdf norm.sf", REAL, WITHIN_ONE, ABOVE_ONE),
    row("cauchy.cdf cauchy.logpdf cauchy.sf laplace.cdf laplace.logpdf", REAL, WITHIN_ONE, ABOVE_ONE),
    row("logistic.cdf logistic.logpdf gumbel_l.logpdf gumbel_r.cdf", REAL, WITHIN_ONE, ABOVE_ONE),
    row("cauchy.ppf expon.ppf gumbel_r.ppf logistic.ppf norm.isf norm.ppf uniform.ppf", PROBABILITY),
    row("expon.cdf expon.logpdf", POSITIVE),
    row("uniform.cdf uniform.pdf", REAL, -2.0, 4.0),
    row("chi2.cdf chi2.logpdf gamma.cdf gamma.logpdf gamma.sf", POSITIVE, POSITIVE),
    row("gennorm.logpdf t.logpdf t.pdf vonmises.logpdf", REAL, POSITIVE),
    row("beta.cdf beta.logpdf beta.pdf", PROBABILITY, POSITIVE, POSITIVE),
    row("pareto.logpdf", ABOVE_ONE, POSITIVE),
    row("truncnorm.cdf truncnorm.logpdf", WITHIN_ONE, -1.0, 2.0),
    row("wrapcauchy.logpdf", POSITIVE, PROBABILITY),
    row("bernoulli.logpmf", integers(4, 6, below=2), PROBABILITY),
    row("geom.logpmf", TRIALS, PROBABILITY),
    row("poisson.cdf poisson.logpmf poisson.pmf", COUNT, POSITIVE),
    row("binom.logpmf nbinom.logpmf", COUNT, TRIALS, PROBABILITY),
    row("betabinom.logpmf", COUNT, TRIALS, POSITIVE, POSITIVE),
    row("dirichlet.logpdf", SIMPLEX, POLYNOMIAL),
    row("multinomial.logpmf", Draw(lambda rng: rng.multinomial(9, [0.25] * 4).astype(np.int32)), 9, SIMPLEX),
    row("multivariate_normal.logpdf", TALL, SHORT, DEFINITE),
    row("mode rankdata", LABELS),
    row("sem", REAL),
]

SCIPY_OTHERS = [
    row("signal.convolve signal.correlate signal.fftconvolve", SIGNAL, VECTOR, mode="same"),
    row("signal.convolve2d signal.correlate2d", REAL, reals(3, 3)),
    row("signal.detrend", REAL),
    row("signal.stft signal.welch", SIGNAL, nperseg=16),
    row("signal.csd", SIGNAL, SIGNAL, nperseg=16),
    row("signal.istft", complexes(9, 7)),
    row("ndimage.map_coordinates", REAL, reals(2, 10, low=0, high=3), order=1),
    row("fft.dct fft.dctn fft.idct fft.idctn", REAL),
    row("sparse.linalg.bicgstab sparse.linalg.cg", DEFINITE, SHORT),
    row("cluster.vq.vq", TALL, SQUARE),
]

RANDOM = [
    row("bits cauchy exponential gumbel laplace logistic maxwell normal rademacher uniform", KEY, SHAPE),
    row("chisquare gamma loggamma lognormal pareto poisson t wald", KEY, POSITIVE, SHAPE),
    row("rayleigh", KEY, POSITIVE),
    row("bernoulli geometric", KEY, PROBABILITY),
    row("beta f", KEY, ABOVE_ONE, ABOVE_ONE),
    row("binomial", KEY, TRIALS, PROBABILITY),
    row("multinomial", KEY, 20.0, SIMPLEX),
    row("categorical", KEY, REAL),
    row("dirichlet", KEY, POSITIVE),
    row("choice", KEY, VECTOR, (5,), replace=False),
    row("permutation", KEY, VECTOR),
    row("randint", KEY, SHAPE, -5, 100),
    row("truncated_normal", KEY, -1.0, 2.0, SHAPE),
    row("double_sided_maxwell weibull_min", KEY, 1.5, 2.0, SHAPE),
    row("triangular", KEY, -1.0, WITHIN_ONE, 1.0),
    row("generalized_normal", KEY, 1.5, SHAPE),
    row("multivariate_normal", KEY, SHORT, DEFINITE, (6,)),
    row("ball fold_in orthogonal split", KEY, 3),
    row("clone key_data", KEY),
    row("key PRNGKey", integers(below=2**31)),
    row("wrap_key_data", integers(2, below=2**31).then(lambda x: x.astype(np.uint32))),
]

NAMESPACES = {
    "jax.numpy": NUMPY,
    "jax.numpy.linalg": NUMPY_LINALG,
    "jax.numpy.fft": NUMPY_FFT,
    "jax.nn": NN,
    "jax.scipy.special": SCIPY_SPECIAL,
    "jax.scipy.linalg": SCIPY_LINALG,
    "jax.scipy.stats": SCIPY_STATS,
    "jax.scipy": SCIPY_OTHERS,
    "jax.random": RANDOM,
}

CALLS: dict[str, Call] = {
    f"{namespace}.{name}": partial(build, f"{namespace}.{name}", arguments, options)
    for namespace, rows in NAMESPACES.items()
    for functions in rows
    for name, arguments, options in functions
}
