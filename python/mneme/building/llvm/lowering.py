"""Turns LLVM IR into a cubin: isolates the kernel, and runs opt, llc and ptxas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mneme._support import cache
from mneme._support.files import read_file
from mneme._support.text import decode, encode, shorten
from mneme.binary.bitcode import BITCODE_MAGIC, Origin, origin_of
from mneme.binary.elf import MachineCode, has_lambda, is_compilers_own, source_name
from mneme.building.assembler import Assembly
from mneme.building.builder import Build, Builder, Pipeline, Target
from mneme.building.device_link import Definer, defines_nothing, with_all_features
from mneme.building.kernel_choice import choose_kernel
from mneme.building.llvm import ir_text
from mneme.building.llvm.choice import choose_llvm
from mneme.building.llvm.interface import Llvm
from mneme.building.llvm.ir_text import Processor
from mneme.building.llvm.lite import PRUNING
from mneme.building.tools import remedy, usable_toolkits
from mneme.building.variant_file import VariantFile
from mneme.errors import InputError, MachineError, UnfitError
from mneme.model.finding import Note

_LLC_LEVEL = 3


def checked_origin(what: str, modules: Sequence[bytes]) -> Origin:
    """With the newest version of them all. Raises UnfitError unless each is for NVIDIA's GPUs."""
    origins = [
        origin_of(each) if each.startswith(BITCODE_MAGIC) else ir_text.origin_of_text(decode(each))
        for each in modules
    ]
    for _, triple in origins:
        if triple.startswith(("amdgcn", "spirv64-amd")):
            raise UnfitError(f"{what} is for AMD GPUs ({triple}), and Mneme runs only NVIDIA's")
        if not triple:
            raise UnfitError(f"{what} is damaged, or is no LLVM IR: it names no target triple")
        if not triple.startswith("nvptx64"):
            raise UnfitError(
                f"{what} is for {shorten(triple)}, and not for nvptx64-nvidia-cuda; Clang writes "
                "the device's IR with --cuda-device-only"
            )
    return max(origins)


def _processor(llvm: Llvm, text: str, architecture: str) -> Processor:
    """The front end's own where it fits the GPU, so that the code is what Clang would make."""
    own, specific = ir_text.processor_of(text), with_all_features(architecture)
    if own.name in (architecture, specific) and own.ptx:
        return own
    versions = [each for each in llvm.targets if each.startswith("ptx")]
    newest = max(versions, key=lambda each: int(each.removeprefix("ptx")))
    return Processor(specific if specific in llvm.targets else architecture or own.name, newest)


def _libdevice(what: str) -> bytes:
    for path in (path for each in usable_toolkits() for path in each.glob("nvvm/libdevice/*.bc")):
        return read_file(path)
    raise MachineError(f"{what} calls NVIDIA's libdevice, which was not found; {remedy()}")


def _sharing(recorded: list[str] | None) -> Callable[[str], bool]:
    """Says which static variables the program's other code may use: those that its cubin has."""
    if recorded is None:
        return lambda symbol: not is_compilers_own(symbol)
    names = set(map(source_name, recorded))
    return lambda symbol: source_name(symbol) in names


def _check_statics(what: str, text: str, recorded: list[str]) -> None:
    """A variable that the record has under another name would keep its initial value unnoticed."""
    for own in ir_text.static_variables_in(text):
        name, was_renamed, _ = own.partition(".")  # Linking renames the second of two namesakes.
        if was_renamed and name in recorded:
            raise UnfitError(
                f"{what} uses the static variable {source_name(name)}, and several of the "
                "program's files have one of that name; rename it, and record again"
            )
        if any(each.startswith(f"{own}_$_") for each in recorded):
            raise UnfitError(
                f"{what} uses the static variable {source_name(own)}, which the program's compiler "
                "has split into parts; remove `static` from it, and record again"
            )


@dataclass(frozen=True)
class Lowering:
    """Its methods raise CompileError, InputError and MachineError."""

    builder: Builder
    #: Bitcode or text, one for each source file.
    modules: Sequence[bytes]
    #: None for the record's IR.
    file: VariantFile | None = None
    #: As in Assembly.
    flags: Sequence[str] = ()
    log: str = ""
    definer: Definer = defines_nothing

    @property
    def _what(self) -> str:
        return self.file.path if self.file else "the record's IR"

    @cached_property
    def _digest(self) -> str:
        return cache.digest(*self.modules)

    def llvm_for(self, architecture: str, pipeline: Pipeline) -> Llvm:
        version = checked_origin(self._what, self.modules).version
        is_text = not self.modules[0].startswith(BITCODE_MAGIC)
        return choose_llvm(self.builder, self._what, version, architecture, pipeline, is_text)

    def _isolate(self, llvm: Llvm, target: Target) -> tuple[bytes, str]:
        what, text = self._what, llvm.linked(self._what, self.modules)
        if not (kernels := ir_text.kernels_in(text)):
            raise UnfitError(f"{what} defines no kernel")
        symbol = choose_kernel(kernels, target.kernel, self.file)
        if ir_text.needs_libdevice(text):
            text = llvm.linked(what, [encode(text), _libdevice(what)])
        cubin = target.recorded_code
        recorded = [v.symbol for v in MachineCode(read_file(cubin)).variables] if cubin else None
        text = ir_text.isolated(text, symbol, _sharing(recorded))
        processor = _processor(llvm, text, target.architecture)
        text = llvm.optimised(what, text, processor, Pipeline(PRUNING))[0]
        _check_statics(what, text, recorded or [])
        return encode(text), symbol

    def kernel_text(self, llvm: Llvm, target: Target) -> tuple[str, str]:
        """The kernel with all that it calls, as the front end made them; and its symbol."""
        choice = self.file and (self.file.kernel, self.file.needs_namesake)
        recorded = target.recorded_code and cache.stamp(target.recorded_code)
        setting = llvm.stamp, target.kernel, target.architecture, choice, recorded, self._what
        key = cache.digest("isolated", self._digest, setting)
        path, symbol = self.builder.cached(key, lambda: self._isolate(llvm, target))
        return decode(path.read_bytes()), symbol

    def _optimised(
        self, llvm: Llvm, text: str, processor: Processor, pipeline: Pipeline
    ) -> tuple[bytes, str, float]:
        def optimise() -> tuple[bytes, str]:
            result, log = llvm.optimised(self._what, text, processor, pipeline)
            return encode(result), log

        # A plugin may read anything, so what it has made serves only this command.
        plugins = [(cache.stamp(Path(each)), self.builder.token) for each in pipeline.plugins]
        setting = llvm.stamp, processor, pipeline.passes, pipeline.limit, plugins
        path, log, seconds = self.builder.timed(cache.digest(encode(text), setting), optimise)
        return path.read_bytes(), log, seconds

    def build(self, target: Target) -> Build:
        pipeline = target.pipeline or Pipeline()
        for plugin in pipeline.plugins:
            read_file(plugin, 0)
        llvm = self.llvm_for(target.architecture, pipeline)
        text, symbol = self.kernel_text(llvm, target)
        processor, fuses = _processor(llvm, text, target.architecture), ir_text.fuses_floats(text)
        text = ir_text.rewritten(text, symbol, target.rewrite)
        optimised, log, opt_time = self._optimised(llvm, text, processor, pipeline)
        if pipeline.output:
            _write(pipeline.output, optimised)
        level = _LLC_LEVEL if target.level is None else target.level

        def generate() -> tuple[bytes, str]:
            what = f"{self._what} after {shorten(pipeline.passes, 200)}"
            ptx = llvm.ptx(what, decode(optimised), processor, level, fuses_floats=fuses)
            return encode(ptx), ""

        key = cache.digest("llc", optimised, llvm.stamp, processor, level, fuses)
        ptx, _, llc_time = self.builder.timed(key, generate)
        # Before LLVM 21 the limits in the IR mean nothing to llc, so they go into the PTX as well.
        limits = replace(target.rewrite, constants=None, dimensions=None)
        # An edited lambda's captures are read from the lines that the kernel names.
        flags = [*self.flags, *(["-lineinfo"] if self.file and has_lambda(symbol) else [])]
        parts = ptx.read_bytes(), self.file, flags, self.log + log, self.definer
        build = Assembly(self.builder, *parts).build(replace(target, rewrite=limits))
        return replace(
            build,
            notes=(Note.FROM_IR(passes=pipeline.passes, llvm=llvm.name),),
            times=replace(build.times, opt=opt_time, llc=llc_time),
            reassemble=self.build,
        )


def _write(path: Path, text: bytes) -> None:
    try:
        path.write_bytes(text)
    except OSError as error:
        raise InputError(f"--output-ll {path}: cannot be written: {error.strerror}") from None
