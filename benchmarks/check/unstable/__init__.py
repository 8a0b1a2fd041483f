"""Programs that lose their own answer on any device, although their arguments are finite.

A builder returns `(fn, args)`. In each, a trailing comment marks the one line to rewrite and names the kind
of loss: overflow, nan, cancellation, absorption, underflow or ill-conditioned. Where the loss is in a
backward pass, the mark is on the forward line whose derivative goes wrong. The marks are model-labelled.
"""

from collections.abc import Callable

from . import textbooks, trackers

PROGRAMS: dict[str, Callable[[], tuple[Callable, tuple]]] = {
    builder.__name__: builder for source in (textbooks, trackers) for builder in source.BUILDERS
}
