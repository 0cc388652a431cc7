"""The process that holds Triton. It answers each Job, and uses no GPU."""

import ast
import dataclasses
import importlib
import inspect
import os
import re
import sys
import types
from contextlib import suppress
from typing import Any

from mneme._support.child import answer_jobs, connect
from mneme._support.user_code import (
    prepare_imports,
    python_value,
    run_as_module,
    summary_of,
    users_traceback,
)
from mneme.building.triton_job import Compiled, Failed, Job, ListConfigs

#: Triton compiles a kernel anew for arguments that are multiples of this.
_ALIGNMENT = 16
_OLDEST_TRITON = 3, 3
_METADATA = ("name", "shared", "num_warps", "num_stages", "num_ctas", "global_scratch_size")


class _UnfitError(Exception):
    pass


def _literal_or_layout(node: ast.expr) -> object:
    """The text may be a record's, so it can call nothing but Gluon's layouts."""
    from triton.experimental.gluon import language as gl

    match node:
        case ast.Call(ast.Attribute(attr=name), args, keywords) if name.endswith("Layout"):
            named = {str(each.arg): _literal_or_layout(each.value) for each in keywords}
            return getattr(gl, name)(*map(_literal_or_layout, args), **named)
    return ast.literal_eval(node)


def _value(text: str) -> object:
    import triton.language as tl

    if re.fullmatch(r"gl\.\w+Layout\(.*\)", text):
        return _literal_or_layout(ast.parse(text, mode="eval").body)
    is_type = re.fullmatch(r"(?:tl|triton\.language)\.(\w+)", text)
    return getattr(tl, is_type[1], text) if is_type else python_value(text)


def _text(value: object) -> str:
    return f"tl.{value.codegen_name()}" if hasattr(value, "codegen_name") else repr(value)


def _settings(kernel: Any, job: Job) -> tuple[Any, dict[str, Any]]:
    """The kernel without its heuristics, and the constants and options with what those give."""
    settings = {name: _value(text) for name, text in (job.usual | job.given).items()}
    arguments = {
        name: types.SimpleNamespace() if each.type[0] == "*" and each.value else each.value
        for name, each in job.arguments.items()
    }
    while not hasattr(kernel, "params"):
        for name, heuristic in kernel.values.items():
            with suppress(Exception):  # It may ask for a tensor's shape, which no record has.
                if name not in job.given:
                    settings[name] = heuristic(arguments | settings)
        kernel = kernel.fn
    return kernel, settings


def _is_gluon(kernel: Any) -> bool:
    return ".gluon." in type(kernel).__module__


def _specialised(kernel: Any, job: Job, settings: dict[str, Any]) -> Any:
    """As Triton's own launch would do it for these arguments."""
    from triton.compiler import ASTSource

    signature, constants, attributes = {}, {}, {}
    stated_types = job.inductors.get("signature", {})
    for at, each in enumerate(kernel.params):
        name, argument = each.name, job.arguments.get(each.name)
        if argument is None:
            if name not in settings and each.default is inspect.Parameter.empty:
                raise _UnfitError(f"the record does not give {name}; add -D {name}=VALUE")
            signature[name], constants[name] = "constexpr", settings.get(name, each.default)
            continue
        own, value = stated_types.get(name) or each.annotation_type or argument.type, argument.value
        is_whole = own[0] in "*iu" and own not in ("i1", "u1") and not each.do_not_specialize
        is_one = is_whole and value == 1 and not each.annotation_type and name not in stated_types
        if value is None or is_one or own == "constexpr":
            signature[name], constants[name] = "constexpr", value
            continue
        signature[name] = f"*k{own[1:]}" if each.is_const and not own.startswith("*k") else own
        # torch.compile promises no more than holds for every launch.
        is_promised = all((at,) in stated for stated in job.inductors.get("configs", []))
        may_align = is_whole and is_promised and not each.do_not_specialize_on_alignment
        if may_align and value % _ALIGNMENT == 0 and not job.is_general:
            attributes[at,] = [["tt.divisibility", _ALIGNMENT]]
    if _is_gluon(kernel):
        from triton.experimental.gluon._runtime import GluonASTSource

        return GluonASTSource(kernel, signature, constants, attributes)
    return ASTSource(kernel, signature, constants, attributes)


def _compile(job: Job) -> Compiled:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import CUDAOptions

    prepare_imports(job.import_path)
    kernel, settings = _settings(
        getattr(run_as_module(job.path, job.text, job.part), job.name), job
    )
    known = {each.name for each in dataclasses.fields(CUDAOptions)}
    if unknown := sorted({*job.given} - known - {*kernel.arg_names}):
        names = [name for name in kernel.arg_names if name not in job.arguments]
        listed = ", ".join([*names, "num_warps", "num_stages"])
        raise _UnfitError(f"it has no constant {unknown[0]}; it has {listed}")
    source = _specialised(kernel, job, settings)
    options = {name: value for name, value in settings.items() if name in known}
    options.setdefault("debug", bool(kernel.debug))
    compiled = triton.compile(source, GPUTarget("cuda", job.architecture, 32), options)
    return Compiled(
        compiled.asm["cubin"],
        {name: own for name, own in source.signature.items() if own != "constexpr"},
        {kernel.arg_names[at]: _text(value) for (at,), value in source.constants.items()},
        {name: getattr(compiled.metadata, name, 0) for name in _METADATA},
        tuple(kernel.arg_names[at] for (at,) in source.attrs),
        _is_gluon(kernel),
    )


def _list_configs(job: ListConfigs) -> list[dict[str, str]]:
    prepare_imports(job.import_path)
    configs = getattr(run_as_module(job.path, job.text, job.part), job.name)()
    return [
        {k: _text(v) for k, v in each.all_kwargs().items() if (k, v) != ("num_ctas", 1)}
        for each in configs
    ]


def _log_of(error: BaseException) -> str:
    """Triton's own errors show the kernel's lines, and their tracebacks only Triton's."""
    if not type(error).__module__.startswith("triton."):
        return users_traceback(error)
    cause = error.__cause__
    if cause and hasattr(cause, "src"):  # It is in a function that the kernel calls.
        return f"{error}\n{_log_of(cause)}"
    return f"{error}\n{summary_of(cause) if cause else ''}"


def _answer(job: Job | ListConfigs) -> Compiled | list[dict[str, str]] | Failed:
    sys.path += [each for each in job.import_path if each not in sys.path]
    try:
        version = importlib.import_module("triton").__version__
    except ImportError as error:
        return Failed(f"Triton cannot be imported ({error}); install `triton`", lacks_triton=True)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_TRITON:
        needed = ".".join(map(str, _OLDEST_TRITON))
        message = f"a Triton kernel needs Triton {needed} or later, and this is {version}"
        return Failed(message, lacks_triton=True)
    try:
        return _compile(job) if isinstance(job, Job) else _list_configs(job)
    except _UnfitError as error:
        return Failed(str(error), is_unfit=True)
    except (Exception, SystemExit) as error:
        return Failed("does not compile with Triton", _log_of(error))


def _warm_up() -> None:
    """Triton digests its own files before it first compiles, which takes about a second."""
    with suppress(Exception):  # A job meets any error again, and reports it.
        importlib.import_module("triton.compiler.code_generator")
        importlib.import_module("triton.runtime.cache").triton_key()


if __name__ == "__main__":
    connection = connect()
    os.environ.pop("TRITON_INTERPRET", None)  # With it, a kernel cannot be compiled.
    _warm_up()
    answer_jobs(connection, _answer)
