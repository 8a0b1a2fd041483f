"""Opens the backend that `--device` names."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.backends.offline import CudaCompiler, TpuCompiler
from jax_conformance.harness.device.backends.tpu_lowering import TpuLowering
from jax_conformance.harness.device.call import TrivialCaller
from jax_conformance.harness.model.compiler_options import options_in
from jax_conformance.harness.model.errors import UsageError
from jax_conformance.harness.model.loading import load_name
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.settings import DEFAULT_TOPOLOGY, TPU_MODEL, TPUS, Target


def open_backend(target: Target) -> Backend:
    backend = _named(target)
    if target.compile_only and TrivialCaller(backend).is_put_off():
        raise UsageError(
            f"{target.device} compiles only at the first call, so --compile-only would test nothing"
        )
    if options := options_in(target.compiler_option):
        # A compiler of the backend's own may never see them, and a run would claim what it did not test.
        if type(backend).compile is not Backend.compile and not _refusal(backend, {"no_such_option": True}):
            raise UsageError(
                f"{target.device} ignores compiler options; its `compile` must use fn.jit_options"
            )
        if refusal := _refusal(backend, options):
            raise UsageError(f"{target.device} refuses the compiler options: {refusal.message}")
        # An eager call would not get them.
        backend.features.discard("eager")
    return backend


def _refusal(backend: Backend, options: Mapping[str, Any]) -> Failure | None:
    """The backend keeps the options."""
    backend.compiler_options = options
    return TrivialCaller(backend).failure(only_compile=True)


def _named(target: Target) -> Backend:
    device = target.device
    for_tpu = target.compile_only and device == "tpu"
    for_cuda = target.compile_only and device in ("gpu", "cuda")
    if target.topology and not for_tpu and device != TPU_MODEL:
        raise UsageError("--topology goes only with --device=tpu --compile-only, or --device=tpu-model")
    if target.target_config and not for_cuda:
        raise UsageError("--target-config goes only with --device=gpu --compile-only")
    if for_tpu:
        _require("tpu", ["libtpu"], "'jax[tpu]'")
        return TpuCompiler(TPUS[target.topology or DEFAULT_TOPOLOGY].topology)
    if for_cuda:
        _require("cuda", ["jax_cuda13_plugin", "jax_cuda12_plugin"], "'jax[cuda13]'")
        return CudaCompiler(target.target_config)
    if device == "tpu-lowering":
        return TpuLowering()
    if device == TPU_MODEL:
        from jax_conformance.harness.device.backends.tpu_model.backend import TpuModel

        return TpuModel(target.topology or DEFAULT_TOPOLOGY)
    if device == "iree":
        _require("iree", ["iree.compiler"], "iree-base-compiler iree-base-runtime")
        _require("iree", ["iree.runtime"], "iree-base-compiler iree-base-runtime")
        from jax_conformance.harness.device.backends.iree import Iree

        return Iree(target.timeout)
    if device == "tf":
        _require("tf", ["tensorflow"], "tensorflow-cpu")
        from jax_conformance.harness.device.backends.tensorflow import TensorFlow

        return TensorFlow()
    if (factory := load_name(device, "backends")) is None:
        return Backend(device)
    if not (isinstance(factory, type) and issubclass(factory, Backend)):
        raise UsageError(f"{device} is not a subclass of jax_conformance.Backend")
    return factory()


def open_device(
    device: str, *, topology: str | None = None, compile_only: bool = False, target_config: str | None = None
) -> Backend:
    """The backend that the options of these names give, in this process. Call it before using JAX."""
    return open_backend(Target(device, compile_only, topology, target_config))


def _require(extra: str, any_of: Sequence[str], packages: str) -> None:
    if not any(map(_installed, any_of)):
        raise UsageError(
            f"{any_of[0]} is not installed; run pip install '.[{extra}]' in a checkout, "
            f"or pip install {packages}"
        )


def _installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
