"""The one place that touches a device: it places, compiles and runs, and checks how that was done."""

import hashlib
import os
import re
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.compiler_options import options_in
from jax_conformance.harness.model.errors import HarnessError, one_line, text_of, type_names
from jax_conformance.harness.model.observations import Failure
from jax_conformance.harness.model.recordings import Arguments, Call, Recording

# XLA's page on determinism lets these differ between calls, unless a flag forbids it.
_MAY_VARY = re.compile(
    r"scatter.*|select_and_scatter.*|.*dot(_general)?|conv_general_dilated|.*attention.*|scaled_matmul.*"
)
_EXCLUDE_VARYING = ("xla_gpu_exclude_nondeterministic_ops", "xla_gpu_deterministic_ops")
_HAS_STATE = re.compile(r"rng_uniform|.*callback|ffi_call")

# Told the stage and the current inputs before each step that could kill the process.
OnStage = Callable[[str, tuple[str, ...]], None]


def fingerprint(arrays: Any) -> bytes:
    """Equal for arrays that are equal bit for bit, but for the sign and payload of a NaN."""
    digest = hashlib.sha256()
    for array in map(np.asarray, jax.tree.leaves(arrays)):
        if dtypes.is_inexact(array.dtype) and np.count_nonzero(nan := np.isnan(array)):
            array = np.where(nan, dtypes.cast(np.nan, array.dtype), array)
        digest.update(array.tobytes())
    return digest.digest()


def promises_same_bits(backend: Backend, primitives: Iterable[str]) -> bool:
    """Whether a program of these must repeat itself. One that need not must still be right each time."""
    flags = [
        word
        for word in os.environ.get("XLA_FLAGS", "").split()
        if word.lstrip("-").startswith(_EXCLUDE_VARYING)
    ]
    options, names = {**options_in(flags), **backend.compiler_options}, set(primitives)
    is_forbidden = any(map(options.get, _EXCLUDE_VARYING))
    may_vary = any(map(_MAY_VARY.fullmatch, names)) and not is_forbidden
    return not may_vary and not any(map(_HAS_STATE.fullmatch, names))


def jit_options(donated: tuple[int, ...], compiler_options: Mapping[str, Any]) -> dict[str, Any]:
    keywords = {"donate_argnums": donated, "compiler_options": dict(compiler_options)}
    return {name: value for name, value in keywords.items() if value}


@dataclass(frozen=True)
class Job:
    """A function of plain arrays, and how it is to be run."""

    fn: Callable[..., Any]
    mesh: Mesh | None = None
    # On a mesh, the parts of each argument's PartitionSpec, given the arguments. By default none is split.
    specs: Callable[[Arguments], Sequence[Sequence[Any]]] = lambda args: [()] * len(args)
    donated: tuple[int, ...] = ()
    is_eager: bool = False


class _Watched(UserDict[str, Any]):
    """A backend may pass the options on for some programs, and lose them for others."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options, self.is_read = options, False

    @cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        self.is_read = True
        return self._options


class _First(NamedTuple):
    call: Call
    # As the device holds them, and their fingerprint at the time.
    outputs: Any
    bits: bytes


class Caller:
    """Calls one job, which it compiles once for each signature of arguments."""

    # Whether the device has raised in this process. After an illegal address, every later call does.
    has_raised: ClassVar[bool] = False

    def __init__(self, backend: Backend, job: Job, on_stage: OnStage = lambda stage, inputs: None) -> None:
        self.backend, self.job, self.on_stage = backend, job, on_stage
        self.stage, self.inputs = "inputs", tuple[str, ...]()
        self._executables: dict[Any, Callable[..., Any]] = {}
        self._first: _First | None = None
        self._traces = self._answers = 0
        # One plain function, since JAX finds a trace again by the function's identity.
        self.fn: Callable[..., Any] = job.fn if job.is_eager else lambda *args: self._traced(*args)
        if not job.is_eager and (options := jit_options(job.donated, backend.compiler_options)):
            vars(self.fn)["jit_options"] = _Watched(options) if backend.compiler_options else options

    @contextmanager
    def scope(self, x64: bool) -> Iterator[None]:
        """To enter around the calls."""
        with jax.enable_x64(x64), self.backend.scope(self.job.mesh):
            yield

    def enter(self, stage: str, inputs: tuple[str, ...] = ()) -> None:
        self.stage, self.inputs = stage, inputs
        self.on_stage(stage, inputs)

    def shardings(self, args: Arguments) -> list[Any]:
        """None for each, without a mesh."""
        mesh = self.job.mesh
        return [mesh and NamedSharding(mesh, PartitionSpec(*spec)) for spec in self.job.specs(args)]

    def placed(self, args: Arguments) -> list[Any]:
        places = [each or self.backend.devices[0] for each in self.shardings(args)]
        return [self.backend.put(arg, place) for arg, place in zip(args, places, strict=True)]

    def call(self, call: Call, *, only_compile: bool = False) -> Recording:
        """Whatever the backend raises is recorded, and not raised."""
        try:
            return self._call(call, only_compile)
        except HarnessError:
            raise
        except (Exception, SystemExit) as error:
            Caller.has_raised |= self.stage != "trace"
            return Recording(call, error=self.failure_from(error), error_text=text_of(error))
        finally:
            self.enter("judge", call.inputs)

    def failure_from(self, error: BaseException) -> Failure:
        return Failure("error", self.stage, one_line(error), self.inputs, types=type_names(error))

    @property
    def repeat(self) -> Call | None:
        """The first call that was answered, until `again` has made it."""
        return replace(self._first.call, is_repeat=True) if self._first else None

    def again(self, *, demands_same_bits: bool) -> Recording:
        """Repeats the first call after all the others, which shows state carried between calls."""
        first, call, traces = self._first, self.repeat, self._traces
        assert first and call
        self._first, broken = None, {}
        self.enter("run", call.inputs)
        if not _still_holds(first.outputs, first.bits):
            broken["outputs-unchanged"] = "a later call overwrote this call's output"
        recording = self.call(call)
        if self._traces != traces:
            broken["retrace"] = "a second call traced the function again"
        if recording.error or fingerprint(recording.outputs) == first.bits:
            recording = replace(recording, outputs=None)
        elif demands_same_bits:
            broken["determinism"] = "a second call gave other bits"
        return replace(recording, broken={**recording.broken, **broken})

    def forget(self) -> None:
        """Frees the first call's arrays, where it will not be repeated."""
        self._first = None

    def stablehlo(self, args: Arguments) -> str:
        platforms = (self.backend.lowering,) if self.backend.lowering else None
        traced = jax.jit(self.job.fn, donate_argnums=self.job.donated).trace(*self.placed(args))
        return str(traced.lower(lowering_platforms=platforms).as_text())

    def _traced(self, *args: Any) -> Any:
        self._traces += 1
        resume = self.stage, self.inputs
        self.enter("trace")
        outputs = self.job.fn(*args)
        self.enter(*resume)
        return outputs

    def _call(self, call: Call, only_compile: bool) -> Recording:
        signature = tuple((arg.shape, arg.dtype) for arg in call.args)
        kept = [position for position in range(len(call.args)) if position not in self.job.donated]
        # Taken first, since a backend may write to the very arrays that it is given.
        passed = fingerprint([call.args[i] for i in kept])
        is_new = not self.job.is_eager and signature not in self._executables
        self.enter(*(("compile", ()) if is_new else ("run", call.inputs)))
        placed = self.placed(call.args)
        if is_new:
            program = self.backend.compile(self.fn, placed)
            if isinstance(options := getattr(self.fn, "jit_options", None), _Watched) and not options.is_read:
                raise ValueError("its `compile` ignores compiler options, which are in fn.jit_options")
            self._executables[signature] = program
        if only_compile:
            return Recording(call)
        if is_new:
            self.enter("run", call.inputs)
        held = self.backend.run(self._executables.get(signature, self.fn), placed)
        outputs, leaves = jax.tree.map(np.array, held), jax.tree.leaves(held)
        broken, dissent = self._misplacement(leaves), tuple[np.ndarray, ...]()
        if self.job.mesh and not broken and (dissent := _dissent(leaves, jax.tree.leaves(outputs))):
            broken["replicas"] = "copies of one shard differ"
        if not _still_holds([placed[i] for i in kept], passed):
            broken["inputs-unchanged"] = "an argument on the device differs from what was passed"
        if not self._answers:
            self._first = _First(call, held, fingerprint(outputs))
        self._answers += 1
        # An empty list, since None would say that the call gave no answer.
        return Recording(call, [] if outputs is None else outputs, broken, dissent)

    def _misplacement(self, leaves: Sequence[Any]) -> dict[str, str]:
        # The tangent of an integer has no content, and JAX keeps it on the host.
        outputs = [each for each in leaves if getattr(each, "dtype", None) != jax.dtypes.float0]
        if not all(map(self.backend.holds, outputs)):
            return {"placement": "an output is not on the device"}
        if (mesh := self.job.mesh) and any(each.devices() != set(mesh.devices.flat) for each in outputs):
            return {"placement": "an output of a sharded program is not on the whole mesh"}
        return {}


class TrivialCaller(Caller):
    """Its call is one that any working device answers."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend, Job(lambda x: x + x))

    def failure(self, *, only_compile: bool = False) -> Failure | None:
        with self.scope(x64=False):
            return self.call(Call((np.ones(2, np.float32),)), only_compile=only_compile).error

    def is_put_off(self) -> bool:
        """Whether `compile` returns without a look at the function, as `jax.jit` does."""
        return not self.failure(only_compile=True) and not self._traces


def _still_holds(arrays: Any, bits: bytes) -> bool:
    """A buffer that the backend has freed, as if it were donated, holds nothing."""
    is_freed = any(isinstance(each, jax.Array) and each.is_deleted() for each in jax.tree.leaves(arrays))
    return not is_freed and fingerprint(arrays) == bits


def _dissent(held: Sequence[Any], outputs: Sequence[np.ndarray]) -> Arguments:
    """Empty if all replicas agree."""
    others = tuple(map(np.copy, outputs))
    for array, output, other in zip(held, outputs, others, strict=True):
        for shard in getattr(array, "addressable_shards", ()):
            if fingerprint(shard.data) != fingerprint(output[shard.index]):
                other[shard.index] = shard.data
    return others if fingerprint(others) != fingerprint(outputs) else ()
