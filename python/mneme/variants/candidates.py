"""Works out what a variant and a configuration ask of the compilers. It needs no device."""

from functools import cached_property
from pathlib import Path

from mneme.snapshots.relocation import WORD
from mneme.snapshots.snapshot import load_snapshot
from mneme.trial.config import Config
from mneme.trial.messages import ReplayRequest
from mneme.variants.builder import Build, Builder
from mneme.variants.ptx import Rewrite
from mneme.variants.tools import UnfitError
from mneme.variants.variant import HOST_SUFFIXES, Variant

NEEDS_VARIANT = (
    "comes from LLNL's Mneme and holds LLVM bitcode, so replay needs the kernel as a --variant"
)
#: A word this near to a buffer or a global may be a pointer into it.
_POINTER_REACH = 4096
_OPTIONS = {
    "opt_level": "--codegen-opt",
    "launch_bounds": "--set-launch-bounds",
    "min_blocks": "--min-threads-per-block",
}


def has_ptx(recorded: Path | None, variant: Variant | None) -> bool:
    return variant.suffix not in (".cubin", *HOST_SUFFIXES) if variant else bool(recorded)


def check_variant(request: ReplayRequest, variant: Variant | None) -> None:
    """Raises UnfitError if it is of the wrong kind for the record."""
    if variant and (variant.suffix in HOST_SUFFIXES) != (request.vendor == "host"):
        wanted = ".cpp" if request.vendor == "host" else ".cu, .ptx or .cubin"
        raise UnfitError(f"{variant.path}: a variant of a {request.vendor} kernel is {wanted}")
    if not variant and not request.code:
        raise UnfitError(f"{request.record}: {NEEDS_VARIANT}")


class Candidates:
    """Any thread may use it."""

    def __init__(self, request: ReplayRequest) -> None:
        self._request = request
        self._builder = Builder(request.kernel_name, request.ptx)

    @cached_property
    def scalars(self) -> dict[int, bytes]:
        """The arguments that may become constants, by position.

        Pointers stay: a global moves, and a constant address gains nothing in the program.
        """
        prologue = load_snapshot(self._request.prologue)
        memory = [
            range(each.address - _POINTER_REACH, each.address + each.size + _POINTER_REACH)
            for each in (*prologue.buffers, *prologue.globals.values())
        ]
        return {
            at: value
            for at, value in enumerate(prologue.args)
            if len(value) < WORD
            or (
                len(value) == WORD and not any(int.from_bytes(value, "little") in r for r in memory)
            )
        }

    def check(self, variant: Variant | None, config: Config) -> None:
        """Raises UnfitError."""
        request = self._request
        check_variant(request, variant)
        if config._ptx_settings and not has_ptx(request.ptx, variant):
            options = [_OPTIONS.get(k, f"--{k.replace('_', '-')}") for k in config._ptx_settings]
            remedy = "give a .cu or .ptx --variant, or record a build that has PTX"
            raise UnfitError(
                f"{', '.join(options)} cannot apply, since "
                f"{variant.path if variant else 'the record'} has no PTX; "
                + (remedy if request.vendor == "cuda" else "for a host kernel, use --compiler-flag")
            )

    def build(self, variant: Variant | None, config: Config, architecture: str) -> Build | None:
        """None if the recorded machine code serves. Raises what Builder.build does."""
        if not variant and not config._ptx_settings:
            return None
        shape = config._applied_to(self._request.shape)
        bounded = config.launch_bounds or config.max_threads or config.min_blocks
        rewrite = Rewrite(
            max_threads=config.max_threads or shape.threads if bounded else None,
            min_blocks=config.min_blocks,
            max_registers=config.max_registers,
            constants=self.scalars if config.specialize else None,
            dimensions=(shape.grid, shape.block) if config.specialize_dims else None,
        )
        return self._builder.build(variant, architecture, rewrite, config.opt_level)

    def interrupt(self) -> None:
        self._builder.interrupt()

    def close(self) -> None:
        self._builder.close()
