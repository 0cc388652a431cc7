"""The parameters and constants of a Triton kernel, from Triton's cache and the kernel's source."""

import ast
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mneme._support.dtypes import DType
from mneme._support.text import decode
from mneme.binary.signature.model import CType, Parameter, pointer_to
from mneme.binary.signature.triton_constants import (
    OPTIONS,
    is_constexpr,
    parameters_of,
    recorded_constants,
)

#: Triton appends these to every kernel's parameters. Older releases append fewer.
HIDDEN_PARAMETERS = ("global_scratch", "profile_scratch")
#: The names of Triton's IR that differ from Mneme's.
_DTYPES = {"i1": DType.U8, "f8E4M3FN": DType.F8E4M3, "f8E5M2": DType.F8E5M2}
_ARGUMENT = re.compile(r"%([\w.$-]+): (!tt\.ptr<)?([\w!.]+)")


def _cache_entries(kernel: str, source: Path | None) -> Iterator[Path]:
    """The cubins of that name. torch.compile has a cache of its own, beside its sources."""
    home = Path(os.environ.get("TRITON_HOME") or os.path.expanduser("~"))  # noqa: PTH111
    caches = [Path(os.environ.get("TRITON_CACHE_DIR") or home / ".triton" / "cache")]
    inductors = list(Path(tempfile.gettempdir()).glob("torchinductor_*"))
    inductors += map(Path, filter(None, [os.environ.get("TORCHINDUCTOR_CACHE_DIR")]))
    inductors += [source.parent.parent] if source else []
    caches += [each for inductor in inductors for each in inductor.glob("triton/*")]
    for cache in dict.fromkeys(caches):
        yield from cache.glob(f"*/{kernel}.cubin")


def _cached(kernel: str, cubin: bytes, source: Path | None) -> Path | None:
    """The same cubin in Triton's cache. Its IR and its options are beside it."""
    for entry in _cache_entries(kernel, source):
        with suppress(OSError):  # Another user's cache, or one that is being cleaned.
            if entry.stat().st_size == len(cubin) and entry.read_bytes() == cubin:
                return entry
    return None


def _text_beside(entry: Path | None, suffix: str) -> str:
    with suppress(OSError):
        return decode(entry.with_suffix(suffix).read_bytes()) if entry else ""
    return ""


def _from_cache(entry: Path | None) -> list[Parameter]:
    header = re.search(r"tt\.func public .*", _text_beside(entry, ".ttir"))
    return [_parameter(*each) for each in _ARGUMENT.findall(header[0] if header else "")]


def _parameter(name: str, pointer: str, element: str) -> Parameter:
    dtype = DType(element) if element in list(DType) else _DTYPES.get(element)
    ctype = CType(
        "bool" if element == "i1" else dtype or element, dtype.size if dtype else 0, dtype
    )
    return Parameter(re.sub(r"^arg\d+$", "", name), pointer_to(ctype) if pointer else ctype)


def _definition(kernel: str, source: Path | None) -> tuple[ast.Module, ast.FunctionDef] | None:
    with suppress(OSError, SyntaxError, ValueError):
        module = ast.parse(source.read_bytes() if source else b"")
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef) and node.name == kernel:
                return module, node
    return None


def _names_in_source(kernel: str, source: Path | None) -> list[str]:
    """Without the `constexpr` parameters, which get no argument."""
    found = _definition(kernel, source)
    return [each.arg for each in parameters_of(found[1]) if not is_constexpr(each)] if found else []


def _may_be_triton(kernel: str, source: Path | None) -> bool:
    return bool(re.fullmatch(r"(?!_Z)\w{1,200}", kernel)) and (not source or source.suffix == ".py")


def triton_constants(kernel: str, cubin: bytes, source: Path | None) -> dict[str, str]:
    """As `Signature.constants`. Empty unless Triton's cache has the kernel."""
    if not _may_be_triton(kernel, source) or not (entry := _cached(kernel, cubin, source)):
        return {}
    metadata = json.loads(_text_beside(entry, ".json") or "{}")
    options = {name: repr(metadata[name]) for name in OPTIONS if metadata.get(name) is not None}
    if not (found := _definition(kernel, source)):
        return options
    ir = _text_beside(entry, ".source") or _text_beside(entry, ".ttir")
    passed = [each.name for each in _from_cache(entry) if each.name]
    return {**options, **recorded_constants(*found, ir, passed)}


def triton_parameters(
    kernel: str, cubin: bytes, source: Path | None, count: int
) -> list[Parameter]:
    """Empty unless it is a Triton kernel, and its parameters add up to `count`."""
    if not _may_be_triton(kernel, source):
        return []
    parameters, names = (
        _from_cache(_cached(kernel, cubin, source)),
        _names_in_source(kernel, source),
    )
    # Triton drops an argument that is 1 or None, so the source's names fit only if none is missing.
    if not parameters and len(names) + len(HIDDEN_PARAMETERS) == count:
        parameters = [Parameter(name) for name in names]
    elif len(names) == len(parameters):
        parameters = [Parameter(n, each.type) for n, each in zip(names, parameters, strict=True)]
    if not parameters or not 0 <= count - len(parameters) <= len(HIDDEN_PARAMETERS):
        return []
    hidden = [Parameter(name, pointer_to(CType("void"))) for name in HIDDEN_PARAMETERS]
    return [*parameters, *hidden][:count]
