"""A Python function in place of a kernel."""

import importlib
import itertools
import pickle
from collections.abc import Callable, Collection, Iterator, Sequence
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
from mneme.records.shape import Shape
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


def _store(result: object, outputs: Sequence[Any]) -> None:
    """Copies the tensors that a function has returned to a module's outputs. Raises ValueError."""
    torch = importlib.import_module("torch")
    leaves = importlib.import_module("torch.utils._pytree").tree_leaves(result)
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    returned, wanted = (
        ", ".join(f"{each.dtype}{list(each.shape)}" for each in own) for own in (tensors, outputs)
    )
    if returned != wanted:
        raise ValueError(f"it returns {returned or 'no tensor'}, and the module returns {wanted}")
    for output, tensor in zip(outputs, tensors, strict=True):
        output.copy_(tensor.detach())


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
            array = self._space.array_at(address, dtype, passed.elements)
            if not passed.layout:
                return array
            with _reporting("making the module's tensors"):
                return (
                    importlib.import_module("torch").from_dlpack(array).as_strided(*passed.layout)
                )
        number = data.view(dtype)[0].item()
        return bool(number) if passed.is_bool else number

    def _run(self, call: Callable[[], object], outputs: Sequence[Any]) -> int:
        results = []

        def work() -> None:
            with _reporting("the function"):
                results.append(call())

        def store() -> None:
            with _reporting("storing what the function returns"):
                _store(results[0], outputs)

        nanoseconds = self._space.time_call(work)
        if results[0] is not None and outputs:  # The module would have returned them as they are.
            self._space.time_call(store)
        self.has_returned_a_value |= results[0] is not None and not outputs
        return nanoseconds

    def bind(self, arguments: Sequence[Bytes], shape: Shape) -> Launch:
        described = self._described
        pairs = zip(described.passed, arguments, strict=True)
        values = [(passed.keyword, self._value(passed, data)) for passed, data in pairs]
        given = values[: len(values) - described.returned]
        positional = [value for keyword, value in given if not keyword]
        keywords = described.keywords | {keyword: value for keyword, value in given if keyword}
        call = partial(self._function, *positional, **keywords)
        return partial(self._run, call, [value for _, value in values[len(given) :]])

    def resources(self, shape: Shape) -> Resources:
        return Resources(device=self._device_name)
