import numpy as np
import pytest

from jax_conformance import dtypes, families, inputs

PROMISES = {
    "normal": lambda x: len(np.unique(x)) > 1,
    "nonzero": lambda x: (x != 0).all(),
    "positive": lambda x: (x > 0).all(),
    "small": lambda x: ((x != 0) & (abs(x) <= 3)).all(),
    "small_positive": lambda x: ((x > 0) & (x <= 3)).all(),
    "large": lambda x: np.isfinite(x).all() and abs(x).max() > 20,
    "with_ties": lambda x: len(np.unique(x)) <= 25,
    "with_zeros": lambda x: (x == 0).any() and (x != 0).any(),
    "with_infinities": lambda x: np.isinf(x).any() and np.isfinite(x).any(),
    "with_nan": lambda x: np.isnan(x).any() and np.isfinite(x).any(),
    "boolean": lambda x: set(x.ravel().tolist()) == {0, 1},
    "integer_extremes": lambda x: (x.min(), x.max()) == (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max),
}


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_each_family_keeps_its_promise(dtype):
    for name, build in families((20, 10), dtype, inputs.ALL).items():
        (array,) = build(np.random.default_rng(0))
        assert (array.shape, array.dtype.name) == ((20, 10), dtype)
        assert PROMISES[name](dtypes.widen(array)), name


@pytest.mark.parametrize("dtype", dtypes.ALL)
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_arrays(shape, dtype):
    for build in families(shape, dtype, inputs.ALL).values():
        assert [(array.shape, array.dtype.name) for array in build(np.random.default_rng(0))] == [
            (shape, dtype)
        ]


def test_further_operands_and_draws():
    built = families((3,), "int8", [inputs.normal, inputs.with_nan], others=[(4, 1)], draws=2)
    assert list(built) == ["normal", "normal#2"]
    assert [array.shape for array in built["normal"](np.random.default_rng(0))] == [(3,), (4, 1)]
