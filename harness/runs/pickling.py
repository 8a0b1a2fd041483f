"""Carries a caller's function, arguments, rules and JAX settings into another process."""

import io
import marshal
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType
from typing import Any

import cloudpickle
import jax
from jax.extend.core import Primitive

from jax_conformance.harness.judging.programs.tracing import brief
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.semantics.registry import USER_RULES

# The settings that change what a function traces to.
_CARRIED_CONFIG = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            # cloudpickle would drop the file's name, and with it every source line.
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, Primitive):
            # A copy would have no lowering, since JAX keeps those in tables of its own.
            return _imported, (_import_paths(obj),)
        if isinstance(obj, jax.Device):
            return _device, (obj.platform, obj.id)
        if isinstance(obj, jax.Ref):
            return _ref, (obj[...],)
        return super().reducer_override(obj)


def _device(platform: str, number: int) -> Any:
    return next(device for device in jax.devices(platform) if device.id == number)


def _ref(value: jax.Array) -> Any:
    return jax.new_ref(value)


def _import_paths(primitive: Primitive) -> list[str]:
    paths = [
        f"{module_name}:{name}"
        for module_name, module in list(sys.modules.items())
        if module_name not in ("__main__", "__mp_main__")
        for name, value in list(getattr(module, "__dict__", {}).items())
        if value is primitive
    ]
    if not paths:
        raise UsageError(
            f"define the primitive {primitive.name} at the top of a module that can be imported, "
            "or use the check command"
        )
    return paths


def _imported(paths: Sequence[str]) -> Any:
    """All of them, since any one may register the lowering."""
    primitives = [pkgutil.resolve_name(path) for path in paths]
    return primitives[0]


def packed(program: Any) -> Callable[[], Any]:
    """A function that gives the program back, and that plain `pickle` can carry."""
    try:
        _Pickler(buffer := io.BytesIO()).dump((program, USER_RULES))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"the function or an argument cannot be pickled: {brief(error)}") from error
    return partial(
        _unpacked, {name: getattr(jax.config, name) for name in _CARRIED_CONFIG}, buffer.getvalue()
    )


def _unpacked(config: Mapping[str, Any], pickled: bytes) -> Any:
    # First, since arrays must be rebuilt under the caller's settings.
    for name, value in config.items():
        jax.config.update(name, value)
    program, rules = pickle.loads(pickled)
    USER_RULES.update(rules)
    return program
