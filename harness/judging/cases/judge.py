"""Judges the recordings of one case as they come, whether from a device or from a file."""

import hashlib
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax
import numpy as np

from jax_conformance.harness.device.backend import Backend
from jax_conformance.harness.device.call import fingerprint
from jax_conformance.harness.judging.cases.profile import error_profile
from jax_conformance.harness.judging.cases.subject import NamedMeasures, Subject
from jax_conformance.harness.judging.cases.variants import Variant
from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.accuracy import Widening
from jax_conformance.harness.model.comparators import Ulp
from jax_conformance.harness.model.errors import HarnessError, one_line
from jax_conformance.harness.model.measures import at_most, holds
from jax_conformance.harness.model.observations import Failure, Observation
from jax_conformance.harness.model.recordings import Arguments, Call, Recording, Take
from jax_conformance.harness.model.records import REDRAWN, Raises


def suite_fault(error: BaseException) -> Failure:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Failure("error", "judge", f"{one_line(error)} ({place.filename}:{place.lineno})")


@contextmanager
def as_declared(subject: Subject, backend: Backend) -> Iterator[None]:
    """The settings under which a case is both called and judged."""
    context = subject.harness.context
    with jax.enable_x64(subject.case.x64), context(backend) if context else nullcontext():
        yield


class CaseJudge:
    def __init__(self, variant: Variant, observation: Observation) -> None:
        self.variant, self.subject, self.observation = variant, variant.subject, observation
        self.widening = Widening(self.subject.accuracy)
        # Whether a failure has ended the case, so that its other inputs do not matter.
        self.has_ended = False
        self._only_empty_outputs = True
        self._distinct_arguments: set[bytes] = set()
        self._digest = hashlib.sha256()

    def begin(self, take: Take) -> None:
        seen = self.observation
        seen.uses = self.widening.uses = take.uses
        seen.unsupported = take.unsupported
        if any(
            name in dtypes.INEXACT and formats.is_paired(name) for each in take.uses.values() for name in each
        ):
            seen.narrowed_by = self.subject.accuracy.pairs_entry

    def add(self, recording: Recording) -> bool:
        """Returns whether it is right under any table. A repeat with the same bits is no news."""
        call, seen, failures = recording.call, self.observation, len(self.observation.failures)
        for measure in recording.breaches():
            seen.record(None if measure.check == "retrace" else call.inputs[0], measure)
        if demanded := self.subject.harness.raises:
            self._expect_refusal(demanded, recording)
        elif recording.error:
            seen.failures.append(recording.error)
            self.has_ended = recording.stops_the_program
        elif recording.outputs is None:
            seen.compiled_only |= not call.is_repeat
            return call.is_repeat and not recording.broken
        else:
            if not call.is_repeat and REDRAWN not in call.inputs[0]:
                self._digest.update(fingerprint(recording.outputs))
                seen.digest = self._digest.hexdigest()[:16]
            self._judge(call, recording.outputs)
            return len(seen.failures) == failures
        return False

    def end(self, take: Take) -> None:
        seen, budget = self.observation, self.subject.harness.budget
        if take.ending:
            seen.failures.append(take.ending)
            self.has_ended = True
        seen.could_fail |= bool(take.right_inputs)
        if seen.digest and not (seen.could_fail or seen.failures or self._only_empty_outputs):
            raise HarnessError("no check compared any element, so this case could not have failed")
        if not budget or take.cost is None:
            return
        for name, ceiling in vars(budget).items():
            if ceiling is not None and name in take.cost:
                seen.record(None, at_most(name, take.cost[name], ceiling))
            elif ceiling is not None:
                seen.skipped = f"needs the compiler's count of {name}"

    def _count(self, call: Call) -> None:
        """Two families may give the same arguments, as all do for an empty shape."""
        self._distinct_arguments.add(fingerprint(call.args))
        self.observation.judged = len(self._distinct_arguments)

    def _judge(self, call: Call, outputs: Any) -> None:
        sizes = [leaf.size for leaf in jax.tree.leaves(outputs)]
        self._only_empty_outputs &= bool(sizes) and not any(sizes)
        measures = list(self.variant.form.judge(call, outputs, ()))
        if self.subject.accuracy.figures and not all(measure.ok for _, measure in measures):
            self._record_by_figures(measures, call, outputs)
        else:
            for name, measure in measures:
                self.observation.record(name, measure)
        for _, measure in measures:
            if measure.check == "values" and measure.errors is not None:
                self._extend_profile(call.args, measure.errors)
        self._count(call)

    def _record_by_figures(self, usual: NamedMeasures, call: Call, outputs: Any) -> None:
        """Judges again, with the bounds that the device's figures widen."""
        with self.widening.in_force():
            still_wrong = [(name, x) for name, x in self.variant.form.judge(call, outputs, ()) if not x.ok]
        entries = tuple(sorted(self.widening.entries))
        checks = {(name, measure.check) for name, measure in still_wrong}
        for name, measure in usual:
            if (name, measure.check) not in checks:
                self.observation.record(name, measure, within=entries)
        for name, measure in still_wrong:
            self.observation.record(name, measure, beyond=entries)

    def _extend_profile(self, args: Arguments, errors: np.ndarray) -> None:
        unary = len(args) == 1 and dtypes.kind(args[0].dtype) == "f" and args[0].shape == errors.shape
        if unary and self.subject.case.variant == "jit" and isinstance(self.subject.harness.tolerance, Ulp):
            profile = self.observation.profile
            for edge, error in error_profile(dtypes.widen(args[0]), errors).items():
                profile[edge] = max(error, profile.get(edge, 0.0))

    def _expect_refusal(self, demanded: Raises, recording: Recording) -> None:
        error, seen = recording.error, self.observation
        types = demanded.type if isinstance(demanded.type, tuple) else (demanded.type,)
        if not error and recording.outputs is None:
            seen.compiled_only = True
        elif error and not (
            any(each.__name__ in error.types for each in types)
            and re.search(demanded.message, recording.error_text)
        ):
            seen.failures.append(error)
            self.has_ended = True
        else:
            otherwise = f"accepted invalid arguments; expected an error matching {demanded.message!r}"
            seen.record(recording.call.inputs[0], holds("raises", bool(error), otherwise))
            self._count(recording.call)
