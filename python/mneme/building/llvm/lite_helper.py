"""The process that holds llvmlite, since LLVM ends its process on many kinds of error.

Each job is the name of one of these functions, and its arguments. The answer is the function's
result and an error, of which one is empty.
"""

import functools
from collections.abc import Sequence
from typing import Any

from mneme._support.child import answer_jobs, connect
from mneme._support.text import decode
from mneme.binary.bitcode import BITCODE_MAGIC


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding

    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    return llvmlite.binding


def _machine(processor: str, ptx_version: str, level: int) -> Any:
    target = _llvm().Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine(processor, f"+{ptx_version}", level, codemodel="default")


def _parsed(text: str) -> Any:
    """In a context of its own. A shared one would rename the types that it has seen before."""
    return _llvm().parse_assembly(text, _llvm().create_context())


def version() -> int:
    return int(_llvm().llvm_version_info[0])


def linked(modules: Sequence[bytes]) -> str:
    llvm, context = _llvm(), _llvm().create_context()
    whole, *others = (
        llvm.parse_bitcode(each, context)
        if each.startswith(BITCODE_MAGIC)
        else llvm.parse_assembly(decode(each), context)
        for each in modules
    )
    for each in others:
        each.triple, each.data_layout = whole.triple, whole.data_layout  # libdevice has its own.
        whole.link_in(each)
    whole.verify()
    return str(whole)


def optimised(text: str, processor: str, ptx_version: str, level: int | None) -> str:
    """Without a level, it only drops what nothing uses."""
    llvm, module = _llvm(), _parsed(text)
    options = llvm.create_pipeline_tuning_options(level or 0)
    options.slp_vectorization = (level or 0) > 1  # As in opt.
    builder = llvm.create_pass_builder(_machine(processor, ptx_version, level or 0), options)
    if level is None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
    else:
        passes = builder.getModulePassManager()
    passes.run(module, builder)
    return str(module)


def ptx(text: str, processor: str, ptx_version: str, level: int, fuses_floats: bool) -> str:
    _llvm().set_option("llvmlite", f"-nvptx-fma-level={2 if fuses_floats else 0}")
    return str(_machine(processor, ptx_version, level).emit_assembly(_parsed(text)))


def _answer(name: str, *arguments: object) -> tuple[object, str]:
    try:
        return globals()[name](*arguments), ""
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        return None, str(error) or repr(error)


if __name__ == "__main__":
    answer_jobs(connect(), lambda job: _answer(*job))
