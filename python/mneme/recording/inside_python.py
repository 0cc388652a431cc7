"""What the recorder runs inside a recorded Python program; see cpp/recorder/origin/Interpreter.hpp.

It is passed as text, since the program's Python may be another than Mneme's, from 3.8 on. So it
imports nothing of Mneme. It uses PyTorch only if the program has imported it, and holds on to none
of the program's objects.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import gc
import itertools
import json
import math
import os
import re
import sys
import time
import types
from typing import Any

#: As Interpreter::Detail.
_BLOCKS, _TENSORS = 1, 2
_MOST_FRAMES = 16
_PACKAGES = ("/site-packages/", "/dist-packages/")
#: Lines in these say how a kernel is launched, and not why.
_LAUNCHERS = tuple(
    f"{packages}{name}/" for packages in _PACKAGES for name in ("torch", "triton", "cupy", "numba")
)
_GENERATED = (os.environ.get("TORCHINDUCTOR_CACHE_DIR") or "/torchinductor_", "<mneme>")
_STANDARD_LIBRARY = os.__file__.rpartition("/")[0] + "/"
_DTYPES = {
    "bfloat16": "bf16",
    "bool": "u8",
    "complex64": "f32",
    "complex128": "f64",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}
#: Not empty once the allocator has been seen to keep a history. Its blocks then keep their stacks.
_has_had_history: list[bool] = []
#: The process of each call of `describe` that has not returned.
_describing: list[int] = []
#: In seconds.
_LONGEST_WAIT_AT_EXIT = 60
_NO_DATA = (type, types.ModuleType, types.FunctionType)
#: Python itself freezes up to this many objects as it starts.
_FROZEN_AT_START = 10_000
#: The search among frozen objects ends after so many.
_MOST_OBJECTS = 1_000_000


def _frames(threads: list[int]) -> list[list[object]]:
    """The innermost come first. The user's own are kept however deep the libraries' calls go."""
    found: list[list[object]] = []
    for frame in map(sys._current_frames().get, threads):
        while frame and len(found) < 2 * _MOST_FRAMES:
            file = frame.f_code.co_filename
            is_installed = any(part in file for part in _PACKAGES)
            is_pythons = file.startswith((_STANDARD_LIBRARY, "<frozen")) and not is_installed
            is_generated = file[:1] == "<" and file not in ("<string>", "<stdin>")
            is_hidden = is_generated or any(part in file for part in _LAUNCHERS + _GENERATED)
            if not (is_pythons or is_hidden or (is_installed and len(found) >= _MOST_FRAMES)):
                found.append([file, frame.f_lineno or 0, frame.f_code.co_name, not is_installed])
            frame = frame.f_back
    return found


def _blocks(torch: Any) -> tuple[list[list[int]], list[list[int]]]:
    """The segments of the caching allocator and their live blocks, as addresses and sizes."""
    segments, blocks = [], []
    # With its history on, the allocator would take seconds to find the symbols of each stack.
    if getattr(torch._C, "_cuda_isHistoryEnabled", bool)():
        _has_had_history.append(True)
    if torch.cuda.get_allocator_backend() == "native" and not _has_had_history:
        # A CUDA graph goes on using the blocks of its pool after they are freed.
        usual = (s for s in torch.cuda.memory_snapshot() if not any(s["segment_pool_id"]))
        for segment in sorted(usual, key=lambda each: each["address"]):
            address = segment["address"]
            segments.append([address, segment["total_size"]])
            for block in segment["blocks"]:
                if block["state"] != "inactive":
                    blocks.append([address, block["requested_size"] or block["size"]])
                address += block["size"]
    return segments, blocks


def _frozen_tensors(plain: tuple[type, ...]) -> list[Any]:
    """The collector does not search what `gc.freeze` has set aside. So this follows references
    from the program's own modules, and from the objects that are not frozen.
    """
    # One call, so that no thread goes on while this holds a tuple that it is still building.
    level = next(itertools.starmap(gc.get_referents, map(gc.get_objects, [None])))
    for module in list(sys.modules.values()):
        for names in gc.get_referents(module) if type(module) is type(sys) else ():
            file = str(names.get("__file__", "<stdin>")) if type(names) is dict else ""
            if file and not file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file:
                level.append(names)
    seen: dict[int, object] = {}
    found = []
    while level and len(seen) < _MOST_OBJECTS:
        fresh = {id(each): each for each in filter(gc.is_tracked, level) if id(each) not in seen}
        seen.update(fresh)
        found += [
            each for each in fresh.values() if type(each) is plain[0] or type(each) is plain[1]
        ]
        data = (each for each in fresh.values() if not issubclass(type(each), _NO_DATA))
        level = gc.get_referents(*data)
    return found


def _extent(torch: Any, tensor: Any) -> tuple[int, int, str, tuple[int, ...]] | None:
    """Its address, the bytes from there to its storage's end, its type and its shape.

    Subclasses are left out, since asking them anything may run the program's code.
    """
    kind = type(tensor)
    if (kind is not torch.Tensor and kind is not torch.nn.Parameter) or not tensor.is_cuda:
        return None
    try:
        if torch._C._is_cow_tensor(tensor):  # Asking for its address would copy it.
            return None
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
        size = storage.data_ptr() + storage.nbytes() - address
    except (RuntimeError, AttributeError):  # It is sparse or nested, or has no memory.
        return None
    dtype = _DTYPES.get(str(tensor.dtype).rpartition(".")[2], "")
    return (address, size, dtype, tuple(tensor.shape)) if address and size > 0 else None


def _tensors(torch: Any) -> list[list[object]]:
    """The extent of each that Python can see."""
    plain = torch.Tensor, torch.nn.Parameter
    frozen = _frozen_tensors(plain) if gc.get_freeze_count() > _FROZEN_AT_START else []
    found = {_extent(torch, each) for each in (*gc.get_referrers(*plain), *frozen)}
    return list(map(list, sorted(filter(None, found))))


def describe(thread: int, is_autograds: int, detail: int) -> bytes:
    """JSON, or else why there is none. `thread` is the one that waits in a launch."""
    _describing.append(os.getpid())
    try:
        threads = [thread]
        if is_autograds:  # The main thread is the one that waits in `backward()`.
            threads.append(sys.modules["threading"].main_thread().ident)
        cuda = sys.modules.get("torch.cuda")
        torch = sys.modules["torch"] if getattr(cuda, "_initialized", False) else None
        segments, blocks = _blocks(torch) if torch and detail >= _BLOCKS else ([], [])
        tensors = _tensors(torch) if torch and detail >= _TENSORS else []
        state = {
            "frames": _frames(threads),
            "segments": segments,
            "blocks": blocks,
            "tensors": tensors,
        }
        return json.dumps(state, ensure_ascii=False).encode(errors="replace")
    except Exception as error:
        return repr(error).encode(errors="replace")
    finally:
        _describing.pop()


def _let_descriptions_end() -> None:
    """The recorder gives up on a slow one. If Python ended meanwhile, PyTorch would crash in it."""
    deadline = time.monotonic() + _LONGEST_WAIT_AT_EXIT
    while os.getpid() in _describing and time.monotonic() < deadline:
        time.sleep(0.01)


class _PausingWhileCompiling:
    """Stands in front of the thread-local state in which `torch.compile` keeps its contexts.

    Asked for the sizes of the compiler's symbolic tensors, PyTorch prints a warning for each
    operator and closes one of the program's own ranges. So no operator is reported meanwhile.
    """

    def __init__(self, state: object) -> None:
        vars(self)["state"] = state

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self)["state"], name)

    def __delattr__(self, name: str) -> None:
        delattr(vars(self)["state"], name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(vars(self)["state"], name, value)
        contexts = (getattr(self, each, None) for each in ("compile_context", "tracing_context"))
        sys.modules["torch"].autograd._enable_record_function(all(c is None for c in contexts))


def _follow_operators(profiler: Any) -> None:
    """Does what `emit_nvtx` does, without waiting for the GPU or telling `torch.compile`."""
    config = profiler.ProfilerConfig(
        profiler.ProfilerState.NVTX, True, *[False] * 4, profiler._ExperimentalConfig()
    )
    profiler._enable_profiler(config, set())
    threading, is_on = sys.modules["threading"], [True]

    def stop() -> None:
        if is_on and threading.current_thread() is threading.main_thread():
            is_on.clear()
            if sys.modules["torch"].autograd._profiler_enabled():
                profiler._disable_profiler()

    def after_stopping(function: Any) -> Any:
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            stop()
            return function(*arguments, **keywords)

        return wrapped

    # A thread can have only one profiler, and the program's own must not fail.
    for module, name in (
        (profiler, "_prepare_profiler"),
        (profiler, "_enable_profiler"),
        (sys.modules.get("torch.autograd.profiler_legacy"), "_enable_profiler_legacy"),
    ):
        if hasattr(module, name):
            setattr(module, name, after_stopping(getattr(module, name)))
    atexit.register(stop)
    guards = vars(sys.modules["torch._guards"])
    guards["_TLS"] = _PausingWhileCompiling(guards["_TLS"])


def _leaves(value: object) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in _leaves(each)]
    return [value]


def _describe_call(torch: Any, module: Any, given: dict[str, object], result: object) -> bytes:
    """The "Call" of docs/dev/formats.md. `given` has the call's arguments by their names."""
    inputs = [(name, leaf) for name, value in given.items() for leaf in _leaves(value)]
    inputs = [(name, leaf) for name, leaf in inputs if isinstance(leaf, torch.Tensor)]
    named = [
        ([f"input{at}", *([name] if given[name] is leaf and name.isidentifier() else [])], leaf)
        for at, (name, leaf) in enumerate(inputs)
    ]
    named += [([name], own) for name, own in (*module.named_parameters(), *module.named_buffers())]
    first_output = len(named)
    outputs = (each for each in _leaves(result) if isinstance(each, torch.Tensor))
    named += [([f"output{at}"], each) for at, each in enumerate(outputs)]
    tensors = []
    for at, (names, tensor) in enumerate(named):
        extent = _extent(torch, tensor)
        if extent and not tensor.is_complex():
            address, size, dtype, shape = extent
            fields = {"Address": address, "Size": size, "DType": dtype, "Shape": shape}
            flags = {"IsOutput": at >= first_output, "IsBool": tensor.dtype is torch.bool}
            tensors.append({"Names": names, **fields, "Strides": tensor.stride(), **flags})
    numbers = {
        name: value
        for name, value in {**vars(module), **given}.items()
        if type(value) in (int, float) and name[:1].isalpha()
        if abs(value) < (2**63 if type(value) is int else math.inf)
    }
    return json.dumps({"Tensors": tensors, "Numbers": numbers}).encode()


def _follow_modules(torch: Any, pattern: str, functions: tuple[int, ...]) -> None:
    """Makes a range of each call of a module whose class matches. Other classes stay as they are.

    `functions` are the addresses of the recorder's enterModule, isAwaited and leaveModule.
    """
    enter = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p)(functions[0])
    is_awaited = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint64)(functions[1])
    leave = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(functions[2])
    is_compiling, base = torch.compiler.is_compiling, torch.nn.Module

    def describe_call(module: Any, arguments: Any, keywords: Any, result: object) -> bytes:
        try:
            code = getattr(type(module).forward, "__code__", None)
            names = code.co_varnames[1 : code.co_argcount] if code else ()
            given = {(names[at:] or [str(at)])[0]: each for at, each in enumerate(arguments)}
            return _describe_call(torch, module, {**given, **keywords}, result)
        except Exception:  # The record is as good without names, and the program must go on.
            return b""

    def wrap(kind: Any) -> None:
        call = kind.__call__
        if not re.search(pattern, kind.__name__) or hasattr(call, "_is_followed"):
            return

        @functools.wraps(call)
        def followed(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
            if is_compiling():
                return call(self, *arguments, **keywords)
            number, described = enter(type(self).__name__.encode()), b""
            try:
                result = call(self, *arguments, **keywords)
                if is_awaited(number):
                    described = describe_call(self, arguments, keywords, result)
                return result
            finally:
                leave(described)

        vars(followed)["_is_followed"] = True
        kind.__call__ = followed

    def on_subclass(kind: Any, /, **keywords: Any) -> None:
        super(base, kind).__init_subclass__(**keywords)
        wrap(kind)

    base.__init_subclass__ = classmethod(on_subclass)
    kinds = base.__subclasses__()
    while kinds:
        wrap(kind := kinds.pop())
        kinds += type.__subclasses__(kind)


def follow(operators: int, modules: str, *functions: int) -> bytes:
    """Empty if it has worked, "later" if PyTorch is not imported yet, and else what went wrong."""
    torch, profiler = sys.modules.get("torch"), sys.modules.get("torch.autograd.profiler")
    if not hasattr(profiler, "emit_nvtx") or (modules and not hasattr(torch, "compiler")):
        return b"later"
    try:
        if operators:
            _follow_operators(profiler)
        if modules:
            _follow_modules(torch, modules, functions)
    except Exception as error:
        return repr(error).encode(errors="replace")
    return b""


if "__name__" not in globals():  # The recorder is running it, and looks for it there.
    vars(sys)["_mneme_recorder"] = globals()
    atexit.register(_let_descriptions_end)
