"""The parameters of a Triton kernel: from Triton's cache, and from the kernel's Python source."""

import ast
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mneme._support.dtypes import DType
from mneme._support.text import decode
from mneme.binary.signature.model import CType, Parameter, pointer_to

#: Triton appends these to every kernel's parameters. Older releases append fewer.
_HIDDEN = ("global_scratch", "profile_scratch")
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


def _from_cache(kernel: str, cubin: bytes, source: Path | None) -> list[Parameter]:
    for entry in _cache_entries(kernel, source):
        with suppress(OSError):  # Another user's cache, or one that is being cleaned.
            if entry.stat().st_size == len(cubin) and entry.read_bytes() == cubin:
                text = decode(entry.with_suffix(".ttir").read_bytes())
                header = re.search(r"tt\.func public .*", text)
                return [
                    _parameter(*each) for each in _ARGUMENT.findall(header[0] if header else "")
                ]
    return []


def _parameter(name: str, pointer: str, element: str) -> Parameter:
    dtype = DType(element) if element in list(DType) else _DTYPES.get(element)
    ctype = CType(
        "bool" if element == "i1" else dtype or element, dtype.size if dtype else 0, dtype
    )
    return Parameter(re.sub(r"^arg\d+$", "", name), pointer_to(ctype) if pointer else ctype)


def _names_in_source(kernel: str, source: Path | None) -> list[str]:
    """Without the `constexpr` parameters, which get no argument."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.read_bytes() if source else b"")):
            if isinstance(node, ast.FunctionDef) and node.name == kernel:
                return [
                    each.arg
                    for each in node.args.args
                    if not each.annotation or "constexpr" not in ast.unparse(each.annotation)
                ]
    return []


def triton_parameters(
    kernel: str, cubin: bytes, source: Path | None, count: int
) -> list[Parameter]:
    """Empty unless it is a Triton kernel, and its parameters add up to `count`."""
    if not re.fullmatch(r"(?!_Z)\w{1,200}", kernel) or (source and source.suffix != ".py"):
        return []
    parameters, names = _from_cache(kernel, cubin, source), _names_in_source(kernel, source)
    # Triton drops an argument that is 1 or None, so the source's names fit only if none is missing.
    if not parameters and len(names) + len(_HIDDEN) == count:
        parameters = [Parameter(name) for name in names]
    elif len(names) == len(parameters):
        parameters = [Parameter(n, each.type) for n, each in zip(names, parameters, strict=True)]
    if not parameters or not 0 <= count - len(parameters) <= len(_HIDDEN):
        return []
    hidden = [Parameter(name, pointer_to(CType("void"))) for name in _HIDDEN]
    return [*parameters, *hidden][:count]
