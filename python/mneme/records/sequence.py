"""A sequence's steps, and how their arguments make up one list. See docs/dev/formats.md.

Replay treats a sequence as one launch that has all of those arguments, so that every check and
every condition applies to it as it does to a kernel.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import astuple

from mneme._support.dtypes import DType
from mneme.arguments.pointers import parameters_of
from mneme.binary.elf import unqualified_name
from mneme.binary.signature.model import CType, Parameter, Signature, pointer_to
from mneme.binary.signature.spelling import signature_of_name
from mneme.errors import RecordError
from mneme.records.details import Details
from mneme.records.directory import locate
from mneme.records.schema import CallFields, StepFields, validated
from mneme.records.shape import Shape

#: The argument that follows a launch's own, with its seven components.
SHAPE_ARGUMENT = struct.Struct("<7I")
_ADDRESS, _SIZE = pointer_to(CType("void")), CType("size_t", 8, DType.U64)


class StepKind(StrEnum):
    """In the order of cpp/recorder/Step.hpp."""

    LAUNCH = auto()
    COPY = auto()
    FILL = auto()


_PARAMETERS = {
    StepKind.COPY: (Parameter("target", _ADDRESS), Parameter("source", _ADDRESS)),
    StepKind.FILL: (
        Parameter("target", _ADDRESS),
        Parameter("value", CType("unsigned", 4, DType.U32)),
    ),
}


@dataclass(frozen=True)
class RecordedStep:
    """One step of a sequence."""

    #: "launch", "copy" or "fill".
    kind: StepKind
    #: What its places start with, such as `square`, or `square[1]` in that kernel's second launch.
    label: str
    #: The positions of its arguments among the sequence's. That of a launch's shape is the next.
    arguments: range
    #: These are empty or None for a copy or a fill.
    symbol: str = ""
    demangled_name: str = ""
    code: Path | None = None
    shape: Shape | None = None
    details: Details | None = field(default=None, compare=False, repr=False)
    signature: Signature = field(default_factory=Signature, compare=False, repr=False)
    #: The addresses that a copy or a fill writes, and those that a copy reads.
    target: range = range(0)
    source: range = range(0)

    @property
    def end(self) -> int:
        """The position of the next step's first argument."""
        return self.arguments.stop + (self.kind is StepKind.LAUNCH)


@dataclass(frozen=True)
class ModuleTensor:
    """An input, a parameter or an output of a call of a PyTorch module."""

    #: Its places. The first is such as `input0`, `weight` or `output0`.
    names: tuple[str, ...]
    address: int
    #: The bytes from there to the end of its storage.
    size: int
    dtype: DType | None
    shape: tuple[int, ...]
    #: In elements.
    strides: tuple[int, ...]
    is_output: bool
    is_bool: bool

    @property
    def span(self) -> int:
        """The elements from its first to its last."""
        return 1 + sum(
            (size - 1) * step for size, step in zip(self.shape, self.strides, strict=False)
        )


@dataclass(frozen=True, eq=False)
class Steps:
    name: str
    all: tuple[RecordedStep, ...]
    #: As recorded.
    values: tuple[bytes, ...]
    #: Of a module's call: its inputs, its parameters and its outputs; and its numbers, by name.
    tensors: tuple[ModuleTensor, ...] = ()
    numbers: Mapping[str, int | float] = field(default_factory=dict)

    @property
    def launches(self) -> list[RecordedStep]:
        return [each for each in self.all if each.kind is StepKind.LAUNCH]

    def step_of(self, argument: int) -> int:
        """The number of the step that has it. A watched global counts as the last one's."""
        return min(sum(each.end <= argument for each in self.all), len(self.all) - 1)

    def _parameters_of(self, step: RecordedStep) -> list[Parameter]:
        own = self.values[step.arguments.start : step.arguments.stop]
        return parameters_of(step.signature, own)

    @cached_property
    def _namesakes(self) -> dict[str, list[int]]:
        """The positions of the kernels' parameters of each name, if all have one value."""
        positions = defaultdict[str, list[int]](list)
        for step in self.launches:
            for at, each in zip(step.arguments, self._parameters_of(step), strict=True):
                if not each.name.removeprefix("arg").isdecimal():
                    positions[each.name].append(at)
        return {
            name: own for name, own in positions.items() if len({self.values[e] for e in own}) == 1
        }

    @cached_property
    def signature(self) -> Signature:
        bare = {own[0]: name for name, own in self._namesakes.items()}
        parameters = []
        for step in self.all:
            for at, each in zip(step.arguments, self._parameters_of(step), strict=True):
                name, *aliases = filter(None, [bare.get(at), f"{step.label}.{each.name}"])
                parameters.append(Parameter(name, each.type, tuple(aliases)))
            if step.shape:
                shape = CType("unsigned[7]", SHAPE_ARGUMENT.size, DType.U32)
                parameters.append(Parameter(f"{step.label}.<<<>>>", shape))
        own = [each.signature for each in self.all]
        return Signature(
            tuple(parameters),
            {name: ctype for each in reversed(own) for name, ctype in each.globals.items()},
            tuple(dict.fromkeys(dtype for each in own for dtype in each.mentions)),
        )

    @cached_property
    def leaders(self) -> dict[int, int]:
        """Numbers of one name and value are one scalar. For each of the others, the first."""
        types = [each.type for each in self.signature.parameters]
        return {
            other: first
            for first, *others in self._namesakes.values()
            for other in others
            if (own := types[first]) and own.dtype and own.size == own.dtype.size
            if own == types[other]
        }

    @cached_property
    def fixed(self) -> list[int]:
        """The positions of the values and the sizes of its copies and fills."""
        transfers = (each for each in self.all if not each.shape)
        return [at for e in transfers for at in e.arguments[1 + (e.kind is StepKind.COPY) :]]

    @cached_property
    def implied(self) -> frozenset[int]:
        """The positions of the arguments that no check changes by itself."""
        return frozenset([*self.leaders, *self.fixed, *(e.arguments.stop for e in self.launches)])

    def follows_last(self, step: RecordedStep) -> bool:
        """Whether its shape is taken to be that of the last launch at any size."""
        return step.shape == self.launches[-1].shape


def _step_of(
    stored: StepFields,
    label: str,
    own: range,
    values: Sequence[bytes],
    kind: type[Details],
    path: Path,
) -> RecordedStep:
    """Raises RecordError, ValueError and struct.error."""
    if (which := StepKind(stored.kind)) is not StepKind.LAUNCH:
        is_copy = which is StepKind.COPY
        target, source, size = struct.unpack(
            "<QQQ" if is_copy else "<QIQ", b"".join(values[own.start : own.stop])
        )
        return RecordedStep(
            which,
            label,
            own,
            signature=Signature((*_PARAMETERS[which], Parameter("size", _SIZE))),
            target=range(target, target + size),
            source=range(source, source + size if is_copy else source),
        )
    if not (stored.grid_dims and stored.block_dims and len(stored.modules) == 1 and own):
        raise ValueError("a launch lacks its shape or its code")
    signature = signature_of_name(stored.demangled_name, kind.hidden_parameters)
    if stored.signature is not None:
        signature = validated(stored.signature, Signature, f"{path}: a step's Signature")
    return RecordedStep(
        StepKind.LAUNCH,
        label,
        own[:-1],
        stored.kernel_name,
        stored.demangled_name,
        locate(path.parent, stored.modules[0]),
        Shape(astuple(stored.grid_dims), astuple(stored.block_dims), stored.shared_mem),
        validated(stored.launch, kind, f"{path}: a step's description of its launch"),
        signature,
    )


def _labels(stored: Sequence[StepFields]) -> Iterator[str]:
    names = [unqualified_name(each.kernel_name) or each.kind for each in stored]
    totals, seen = Counter(names), Counter[str]()
    for name in names:
        yield name if totals[name] == 1 else f"{name}[{seen[name]}]"
        seen[name] += 1


def _tensors_of(call: CallFields) -> Iterator[ModuleTensor]:
    types = {str(each): each for each in DType}
    for each in call.tensors:
        yield ModuleTensor(
            each.names,
            int(each.address, 16),
            each.size,
            types.get(each.dtype),
            each.shape or (),
            each.strides,
            each.is_output,
            each.is_bool,
        )


def steps_of(
    name: str,
    stored: Sequence[StepFields],
    arguments: object,
    call: CallFields | None,
    details: type[Details],
    path: Path,
) -> Steps:
    """`arguments` are the instance's "Args", and `path` is its JSON. Raises RecordError."""
    try:
        values = tuple(map(bytes.fromhex, msgspec.convert(arguments, list[str])))
        steps, start = [], 0
        for each, label in zip(stored, _labels(stored), strict=True):
            own = range(start, start := start + each.argument_count)
            steps.append(_step_of(each, label, own, values, details, path))
        if start != len(values) or not any(each.shape for each in steps):
            raise ValueError("they do not fit its arguments")
    except (ValueError, struct.error) as error:
        raise RecordError(f"{path}: its steps are damaged: {error}") from None
    call = call or CallFields()
    return Steps(name, tuple(steps), values, tuple(_tensors_of(call)), call.numbers)
