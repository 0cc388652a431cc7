"""What runs on a record's memory. The recorded launch is a schedule, and so is a candidate."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from mneme._support.dtypes import DType
from mneme.model.operands import Operand
from mneme.records.launch import RecordedLaunch
from mneme.records.shape import Shape
from mneme.replacement.formula import AS_LAUNCHED, Formula


@dataclass(frozen=True)
class Code:
    path: Path
    symbol: str
    #: In a library that the user has built: the function that calls a host kernel, or the letters
    #: of a launcher's parameters, as cpp/launcher/PlainCall.hpp has them.
    invoker: str = ""
    #: The blocks of a cluster, if its compiler has chosen that in place of the recorded launch.
    clusters: int | None = None
    #: Its author cannot touch shared memory, and its compiler places the barriers, as Triton does.
    has_automatic_barriers: bool = False
    #: It is a library, and the symbol is a host function that launches kernels.
    is_launcher: bool = False


@dataclass(frozen=True)
class EditedSteps:
    """A sequence's own steps, with other code for some of its kernels."""

    #: One for each step. None where it stays as recorded.
    codes: tuple[Code | None, ...]


class Passed(NamedTuple):
    """How a Python function gets one of its arguments."""

    #: Empty to pass it by position.
    keyword: str
    #: That of the number or of the array's elements. None for a structure or a null pointer.
    dtype: DType | None
    is_pointer: bool = False
    #: The array's elements. None if the argument is no array of the record.
    elements: int | None = None
    is_bool: bool = False
    #: The shape and the strides of a module's tensor, which is passed as PyTorch's.
    layout: tuple[tuple[int, ...], tuple[int, ...]] | None = None


@dataclass(frozen=True)
class Function:
    """A Python function in place of a kernel."""

    #: The file, its text, and the function's name in it; or else the function, pickled.
    origin: tuple[str, str, str] | bytes
    #: Where the caller's imports look.
    import_path: tuple[str, ...]
    passed: tuple[Passed, ...]
    keywords: dict[str, object] = field(hash=False)
    #: So many of the last of `passed` are not passed. They get the tensors that it returns.
    returned: int = 0


@dataclass(frozen=True)
class Step:
    """A launch of a kernel, or a call of a launcher or a function."""

    #: None for the recorded machine code, which for a sequence is that of all its steps.
    code: Code | Function | EditedSteps | None
    shape: Shape
    #: One for each parameter. None if it takes the recorded arguments as they are.
    operands: tuple[Operand, ...] | None = None
    #: They give each component of the shape, for any arguments. `shape` is for the recorded ones.
    formulas: tuple[Formula, ...] = field(default=AS_LAUNCHED, compare=False)

    @property
    def is_launcher(self) -> bool:
        return isinstance(self.code, Code) and self.code.is_launcher

    @property
    def chooses_launches(self) -> bool:
        """If so, its shape only stands for the program's."""
        return self.is_launcher or isinstance(self.code, Function)


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]

    @classmethod
    def of(
        cls,
        code: Code | Function | EditedSteps | None,
        shape: Shape,
        operands: tuple[Operand, ...] | None = None,
        formulas: tuple[Formula, ...] = AS_LAUNCHED,
    ) -> Self:
        return cls((Step(code, shape, operands, formulas),))

    @classmethod
    def recorded(cls, launch: RecordedLaunch) -> Self:
        return cls.of(None, launch.shape)

    @property
    def step(self) -> Step:
        """Its only one. Code that uses this cannot serve a schedule of several."""
        (only,) = self.steps
        return only
