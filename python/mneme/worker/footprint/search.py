"""Finds the footprint by tracing, or else by scrambling, and proves it.

The proof is a replay in which every byte that is said to be unread is poisoned. The recorded kernel
must still leave its result, and write nothing else.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mneme.arguments.footprint import Footprint
from mneme.records.knowledge import Knowledge
from mneme.worker.footprint.scrambling import Scrambler
from mneme.worker.reference import Reference, Steps

_TRACE = "trace"


def _with_texels(reference: Reference, steps: Steps, traced: Footprint) -> Footprint:
    """A texture counts as read. Texels that the kernel may write are scrambled."""
    if not reference.launch.context.textures:
        return traced
    sampled, surfaces = (reference.texels(of_surfaces=each) for each in (False, True))
    if not (unsure := surfaces | (sampled & traced.written)):
        return replace(traced, read=traced.read | sampled)
    found = Scrambler(reference, steps, unsure).footprint()
    read = traced.read | (sampled - unsure) | (found.read & unsure)
    return Footprint(read, traced.written | (found.written & unsure), True, found.unaccounted)


def _proposals(
    reference: Reference, steps: Steps, known: Footprint | None
) -> Iterator[tuple[str, Footprint]]:
    """The best comes first. Each has a name for the step that proves it."""
    tracer, numbering = reference.space.tracer, reference.numbering
    can_trace = tracer is not None and not steps.has_failed(_TRACE)
    if known and (known.is_traced or not can_trace):
        yield "known", known
    if tracer and (found := steps.attempt(_TRACE, lambda: reference.accesses)):
        traced = Footprint(found.read | reference.constants(), found.written, True)
        yield "traced", _with_texels(reference, steps, traced)
        steps.give_up(_TRACE)  # Some accesses raise no callback, such as those of tensor maps.
    scrambled = Scrambler(reference, steps).footprint()
    yield "scrambled", scrambled
    yield "outputs", replace(scrambled, read=numbering.everything - scrambled.outputs)


def holds(reference: Reference, footprint: Footprint) -> bool:
    untouched = reference.numbering.everything - footprint.read - footprint.written
    return reference.kernel.passes(reference.alterer.poisoning(footprint.outputs, untouched))


def find_footprint(reference: Reference, steps: Steps, known: Knowledge) -> Footprint:
    """Raises TrialError, after which the worker is unusable."""
    for name, footprint in _proposals(reference, steps, known.footprint):
        if steps.attempt(f"proof of {name}", partial(holds, reference, footprint)):
            break
    else:
        footprint = Footprint(
            reference.numbering.everything, footprint.written, False, ("any array",)
        )
    if footprint is not known.footprint:
        steps.report(footprint)
    return footprint
