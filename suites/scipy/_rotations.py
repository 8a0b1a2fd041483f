"""The rows of `jax.scipy.spatial.transform`. A rotation is compared as its matrix, which is unique."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.spatial import transform

from jax_conformance import dtypes, inputs
from jax_conformance.suites._calls.arguments import ORDINARY, Array, Drawing, ascending, eighths, weights
from jax_conformance.suites._calls.rows import each, normwise

Function = Callable[..., Any]
SEQUENCES = ["".join(axes) for axes in itertools.product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
EULER = [*each(seq=[*SEQUENCES, *map(str.upper, SEQUENCES[::3])], degrees=[True])]


@inputs.family("f")
def near_identity(rng: Generator, shape: inputs.Shape, dtype: str) -> np.ndarray:
    """On both sides of any switch to a series."""
    values = rng.standard_normal(shape) * 10 ** rng.uniform(-6, -1, (*shape[:-1], 1))
    values[..., 3:] = rng.choice([-1, 1], values[..., 3:].shape)
    return values


@inputs.family("f")
def near_half_turn(rng: Generator, shape: inputs.Shape, dtype: str) -> np.ndarray:
    values = rng.standard_normal(shape)
    values[..., 3:] = np.copysign(1e-3, values[..., 3:])
    return values


@inputs.family("f")
def about_z(rng: Generator, shape: inputs.Shape, dtype: str) -> np.ndarray:
    return rng.standard_normal(shape) * [0, 0, 1, 1]


def _rotation(like: Any) -> Any:
    if isinstance(like, np.ndarray):
        return transform.Rotation
    from jax.scipy.spatial.transform import Rotation

    return Rotation


def _made(function: Function, x: Any, **options: Any) -> Any:
    return function(*[options.pop("seq")] if "seq" in options else [], x, **options).as_matrix()


def _method(function: Function, quaternions: Any, *args: Any, **options: Any) -> Any:
    result = function(_rotation(quaternions).from_quat(quaternions), *args, **options)
    return result.as_matrix() if hasattr(result, "as_matrix") else result


def _of_two(function: Function, first: Any, second: Any) -> Any:
    return _method(function, first, _rotation(first).from_quat(second))


def _joined(function: Function, *quaternions: Any) -> Any:
    return function([_rotation(each).from_quat(each) for each in quaternions]).as_matrix()


def _matrices(d: Drawing) -> np.ndarray:
    quaternions = d.family(d.rng, (*d.shape[:-2], 4), "float64")
    return dtypes.cast(transform.Rotation.from_quat(quaternions).as_matrix(), d.dtype)


def _between(slerp: Any, times: Any, quaternions: Any, shares: Any) -> Any:
    build = slerp if isinstance(times, np.ndarray) else slerp.init
    # Short of the ends, which SciPy refuses to pass.
    at = times[0] + (times[-1] - times[0]) * shares
    return build(times, _rotation(times).from_quat(quaternions))(at).as_matrix()


VALUES = (*ORDINARY, lambda position: near_identity, lambda position: near_half_turn)
rotation = partial(
    normwise,
    module="scipy.spatial.transform",
    dtypes=["float32", "float64"],
    values=VALUES,
    empty=None,
    call=_method,
)

ROWS = [
    rotation("Rotation.from_quat", "n4", call=_made),
    rotation("Rotation.from_mrp", "n3", call=_made, seams=[(0,)] * 3),
    rotation("Rotation.from_rotvec", "n3", call=_made, options=each(degrees=[True]), seams=[(0,)] * 3),
    rotation("Rotation.from_euler", "n3", call=_made, base={"seq": "zyx"}, options=EULER),
    rotation(
        "Rotation.from_matrix",
        Array("n33", _matrices),
        call=_made,
        no_slope="its argument must stay a rotation",
    ),
    rotation("Rotation.as_matrix Rotation.inv Rotation.as_mrp", "n4"),
    rotation("Rotation.magnitude", "n4"),
    rotation("Rotation.as_rotvec", "n4", options=each(degrees=[True]), seams=[(0,)] * 3),
    rotation(
        "Rotation.as_quat",
        "n4",
        base={"canonical": True},
        options=each(scalar_first=[True], canonical=[False]),
    ),
    rotation("Rotation.as_euler", "n4", base={"seq": "zyx"}, options=EULER, values=ORDINARY, seams=()),
    rotation(
        "Rotation.as_euler",
        "n4",
        aspect="gimbal_lock",
        base={"seq": "zxz"},
        options=each(seq=["ZYZ"]),
        values=[lambda position: about_z],
        no_slope="its angles jump there",
    ),
    rotation("Rotation.apply", "n4", "n3", options=each(inverse=[True])),
    rotation("Rotation.apply", "4", "n3", aspect="single"),
    rotation("Rotation.mean", "n4", options=each(weights=[weights("n")]), values=ORDINARY),
    rotation("Rotation.__mul__", "n4", "4", call=_of_two),
    rotation("Rotation.concatenate", "n4", "k4", call=_joined),
    rotation(
        "Rotation.identity",
        base={"num": None},
        options=each(num=[3]),
        call=lambda f, num: f(num).as_matrix(),
        values=ORDINARY,
    ),
    rotation("Slerp", ascending("n"), "n4", eighths("p", 0.013, 0.947), call=_between, values=VALUES[:2]),
]
