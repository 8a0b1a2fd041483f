"""Opens the backend that a run's settings name."""

import importlib.util
from collections.abc import Sequence

from jax_conformance.harness.errors import UsageError
from jax_conformance.harness.execution.backend import Backend
from jax_conformance.harness.loading import load_name
from jax_conformance.harness.routes.offline import CudaCompiler, TpuCompiler
from jax_conformance.harness.routes.tpu_lowering import TpuLowering
from jax_conformance.harness.settings import DEFAULT_TOPOLOGY, Settings


def open_backend(settings: Settings) -> Backend:
    device = settings.device
    for_tpu = settings.compile_only and device == "tpu"
    for_cuda = settings.compile_only and device in ("gpu", "cuda")
    if settings.topology and not for_tpu:
        raise UsageError("--topology goes only with --device=tpu --compile-only")
    if settings.target_config and not for_cuda:
        raise UsageError("--target-config goes only with --device=gpu --compile-only")
    if for_tpu:
        _require("tpu", ["libtpu"], "'jax[tpu]'")
        return TpuCompiler(settings.topology or DEFAULT_TOPOLOGY)
    if for_cuda:
        _require("cuda", ["jax_cuda13_plugin", "jax_cuda12_plugin"], "'jax[cuda13]'")
        return CudaCompiler(settings.target_config)
    if device == "tpu-lowering":
        return TpuLowering()
    if device == "iree":
        _require("iree", ["iree.compiler"], "iree-base-compiler iree-base-runtime")
        _require("iree", ["iree.runtime"], "iree-base-compiler iree-base-runtime")
        from jax_conformance.harness.routes.iree import Iree

        return Iree(settings.timeout)
    if device == "tf":
        _require("tf", ["tensorflow"], "tensorflow-cpu")
        from jax_conformance.harness.routes.tensorflow import TensorFlow

        return TensorFlow()
    if (factory := load_name(device, "backends")) is None:
        return Backend(device)
    if not (isinstance(factory, type) and issubclass(factory, Backend)):
        raise UsageError(f"{device} is not a subclass of jax_conformance.Backend")
    return factory()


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
