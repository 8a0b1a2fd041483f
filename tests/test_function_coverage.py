"""Every public function, alone and under each transformation, has a case or a reason why it has none."""

import importlib
import inspect
from collections import defaultdict
from contextlib import suppress
from functools import partial

import jax
import numpy as np
import pytest
from jax.scipy.spatial.transform import Rotation

from jax_conformance import dtypes
from jax_conformance.harness.judging.cases.pointwise import varying
from jax_conformance.harness.model.catalogue import BUILT_IN, declared_in, suite_cases
from jax_conformance.harness.model.crossing import TRANSFORMATIONS, Crossing


def for_reason(reason, functions):
    return dict.fromkeys(functions.split(), reason)


SUITE_OF = {
    **dict.fromkeys(("jax.numpy", "jax.numpy.fft"), "numpy"),
    **dict.fromkeys(("jax.numpy.linalg", "jax.scipy.linalg", "jax.scipy.sparse.linalg"), "linalg"),
    **{
        f"jax.scipy.{name}": "scipy"
        for names in (
            ("special", "stats", "signal", "fft", "ndimage"),
            ("integrate", "interpolate", "cluster.vq", "optimize"),
        )
        for name in names
    },
    "jax.scipy.spatial.transform": "scipy",
    "jax.random": "random",
    "jax.nn": "nn",
}
LEFT_OUT = {
    "jax.scipy.special": for_reason("deprecated in JAX 0.12, in favour of `jn`", "bessel_jn"),
    "jax.scipy.spatial.transform": for_reason("JAX does not implement it", "Rotation.random"),
    "jax.nn": for_reason("builds a record that other cases use", "get_scaled_dot_general_config"),
    "jax.random": for_reason("a type, for annotations", "Key"),
    "jax.numpy": {
        **for_reason(
            "it reads types or shapes, and sends nothing to a device",
            "broadcast_shapes can_cast einsum_path iscomplexobj isdtype isrealobj isscalar issubdtype "
            "iterable ndim promote_types result_type shape size",
        ),
        **for_reason(
            "it reads or writes on the host",
            "array_repr array_str from_dlpack frombuffer fromstring get_printoptions load printoptions save "
            "savez set_printoptions",
        ),
        **for_reason("JAX does not implement it", "fromfile fromiter"),
    },
}


def public_functions(module):
    members = dict(vars(importlib.import_module(module)))
    if module.endswith("transform"):
        members |= {f"Rotation.{name}": getattr(Rotation, name) for name in vars(Rotation) if name[0] != "_"}
    names = {name for name, value in members.items() if callable(value) and not inspect.isclass(value)}
    names |= members.keys() & {"Slerp", "RegularGridInterpolator"}
    return {name for name in names if name[0] != "_"}


@pytest.mark.parametrize("module", SUITE_OF)
def test_each_function_is_either_covered_or_left_out(module):
    covered = {case.primitive for case in suite_cases(f"jax_conformance.suites.{SUITE_OF[module]}")}
    functions, left_out = public_functions(module), LEFT_OUT.get(module, {}).keys()
    assert functions
    assert functions - covered - left_out == set()
    assert covered & left_out == set()


def test_no_module_of_jax_scipy_is_forgotten():
    members = vars(importlib.import_module("jax.scipy")).items()
    modules = {value.__name__ for name, value in members if name[0] != "_" and inspect.ismodule(value)}
    assert "jax.scipy.signal" in modules
    assert all(any(known.startswith(module) for known in SUITE_OF) for module in modules)


@pytest.mark.parametrize("suite", [name for name in BUILT_IN if not name.endswith("programs")])
def test_each_function_has_each_transformation_or_a_reason(suite):
    crossings = [each for each in declared_in(suite) if isinstance(each, Crossing)]
    variants = defaultdict(set)
    for case in suite_cases(suite):
        variants[case.primitive].add(case.variant)
    gaps = [
        (function, variant)
        for function, own in variants.items()
        for group in TRANSFORMATIONS.values()
        for variant in group
        if variant not in own and not any(each.why_not(function, variant) for each in crossings)
    ]
    assert gaps == []


@pytest.mark.parametrize("suite", [name for name in BUILT_IN if name.endswith(("lax", "linalg", "nn"))])
def test_jax_has_no_derivative_where_a_crossing_says_so(suite):
    (crossing,) = (each for each in declared_in(suite) if isinstance(each, Crossing))
    plain = {case.primitive: case for case in reversed(suite_cases(suite)) if case.variant in ("jit", "vmap")}
    differentiable = []
    for function, case in plain.items():
        if crossing.why_not(function, "grad") == "JAX defines no derivative" and not case.x64:
            harness = case.harness()
            args = next(iter(harness.inputs.values()))(np.random.default_rng(0))
            varied = next((i for i, arg in enumerate(args) if dtypes.is_inexact(arg.dtype)), 0)
            with suppress(NotImplementedError, TypeError, ValueError, AttributeError):
                jax.eval_shape(partial(jax.jvp, varying(harness.fn, args, [varied])), *[(args[varied],)] * 2)
                differentiable.append(function)
    assert not differentiable, " ".join(differentiable)
