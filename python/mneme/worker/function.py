"""A Python function in place of a kernel."""

import itertools
import pickle
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from mneme._support.dtypes import numpy_type
from mneme._support.user_code import (
    MODULE_NAME,
    prepare_imports,
    run_as_module,
    summary_of,
    users_traceback,
)
from mneme.binary.elf import Variable
from mneme.devices.interface import AddressSpace, HostCode, Launch
from mneme.model.finding import Failure, TrialError
from mneme.model.messages import Resources
from mneme.model.schedule import Function, Passed
from mneme.records.launch import Shape
from mneme.snapshots.pieces import Bytes

#: How far into containers and objects a function's state is looked at.
_STATE_DEPTH = 4
_LONGEST_CONTAINER = 64


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        failure = Failure.RAISED(what=what, error=summary_of(error))
        raise TrialError(failure, users_traceback(error)) from None


def _load(function: Function) -> Any:
    prepare_imports(list(function.import_path))
    if isinstance(function.origin, bytes):
        return pickle.loads(function.origin)
    path, text, name = function.origin
    return getattr(run_as_module(path, text), name)


def _parts_of(value: Any) -> Collection[object]:
    if isinstance(value, dict | list | tuple | set):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, FunctionType):
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, vars(value)]
    if isinstance(value, CellType):
        with suppress(ValueError):  # Its variable has no value yet.
            return [value.cell_contents]
    is_users = getattr(value, "__module__", None) in (MODULE_NAME, "__main__")
    return getattr(value, "__dict__", {}).values() if is_users else ()


def _outline(value: Any, depth: int = _STATE_DEPTH) -> object:
    """Changes if something is stored in the value. An array's elements do not count."""
    if hasattr(type(value), "cache_info"):
        return value.cache_info().currsize
    if isinstance(value, int | float | str):
        return repr(value)
    parts = _parts_of(value)
    inner = itertools.islice(parts, _LONGEST_CONTAINER if depth else 0)
    return id(value), len(parts), [_outline(each, depth - 1) for each in inner]


class FunctionProgram(HostCode):
    """A Program. It is loaded anew for each trial, so nothing stays from the trial before."""

    what = "a function"

    def __init__(self, function: Function, space: AddressSpace, device_name: str) -> None:
        """Raises TrialError."""
        self._described, self._space, self._device_name = function, space, device_name
        self.variables: list[Variable] = []
        self.has_returned_a_value = False
        with _reporting("loading the function"):
            self._function = _load(function)
            self._first_state = self._state()

    def _state(self) -> dict[str, object]:
        own = getattr(self._function, "__globals__", {})
        names = {name: each for name, each in own.items() if not name.startswith("__")}
        # Triton's kernels keep their compiled code, which is no result.
        names = {k: v for k, v in names.items() if not type(v).__module__.startswith("triton.")}
        return {k: _outline(v) for k, v in (names | {"the function": self._function}).items()}

    @property
    def remembered(self) -> str | None:
        """The name of a variable in which the function has stored something."""
        return next((k for k, v in self._state().items() if self._first_state.get(k) != v), None)

    def _value(self, passed: Passed, data: Bytes) -> object:
        address = int.from_bytes(data, "little") if passed.is_pointer else 0
        if not passed.dtype:
            return (address or None) if passed.is_pointer else data.tobytes()
        dtype = (
            np.dtype(bool)
            if passed.is_bool and passed.dtype.size == 1
            else numpy_type(passed.dtype)
        )
        if passed.elements is not None:
            return self._space.array_at(address, dtype, passed.elements)
        number = data.view(dtype)[0].item()
        return bool(number) if passed.is_bool else number

    def _call(self, positional: list[object], keywords: dict[str, object]) -> None:
        with _reporting("the function"):
            result = self._function(*positional, **keywords)
        self.has_returned_a_value |= result is not None

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        positional, keywords = [], dict(self._described.keywords)
        for passed, data in zip(self._described.passed, arguments, strict=True):
            if passed.keyword:
                keywords[passed.keyword] = self._value(passed, data)
            else:
                positional.append(self._value(passed, data))
        return partial(self._space.time_call, partial(self._call, positional, keywords))

    def resources(self, shape: Shape) -> Resources:
        return Resources(device=self._device_name)
