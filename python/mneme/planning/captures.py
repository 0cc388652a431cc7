"""Matches the captures of an edited lambda with the recorded ones, by their names.

A lambda's captures lie in the order in which its body first uses them. So `2 * b[i] + a[i]` needs
other bytes than `a[i] + 2 * b[i]`. Worse, `b[i] + 2 * a[i]` compiles to the very same code, and
would verify if it were given the recorded bytes.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from mneme.binary.signature.discovery import Module
from mneme.binary.signature.dwarf import Capture, Closure
from mneme.binary.signature.lambdas import captures_in
from mneme.building.builder import Build
from mneme.errors import UnfitError
from mneme.model.finding import Caution, Finding, Hint, Note
from mneme.model.operands import Constant, Joined, Operand, Part
from mneme.records.launch import RecordedLaunch

_Lambdas: TypeAlias = tuple[tuple[str, ...], ...]

#: A Module reads through one stream, so threads take turns.
_reading = threading.Lock()


class Captures(NamedTuple):
    #: None if the recorded arguments serve as they are.
    operands: tuple[Operand, ...] | None = None
    remarks: tuple[Finding, ...] = ()


@functools.lru_cache(maxsize=8)
def _module(code: Path) -> Module:
    return Module(code.read_bytes())


def _lambdas(code: Path | None, symbol: str, *, is_fresh: bool = False) -> _Lambdas:
    with suppress(Exception):  # pyelftools raises many kinds of error.
        return _module(code).lambdas(symbol, is_fresh=is_fresh) if code else ()
    return ()


def files_with_lambdas(build: Build) -> list[str]:
    """Of the sources that the kernel was compiled from, and that have not changed since."""
    files = _module(build.path).files_of(build.symbol)
    return [each.path for each in files if each.is_unchanged is not False and captures_in([each])]


def _closures(build: Build, with_debug_info: Callable[[], Build | None]) -> list[Closure]:
    with suppress(Exception):  # Of pyelftools, or of a source that does not build with -G.
        if own := _module(build.path).closures(build.symbol):
            return own
        if other := with_debug_info():
            return _module(other.path).closures(other.symbol)
    return []


def _unknown(holder: str) -> Captures:
    remarks = Caution.CAPTURES_BY_POSITION(holder=holder), Hint.CAPTURES_MAY_MOVE(holder=holder)
    return Captures(remarks=remarks)


def _changed(old: Sequence[str], new: Sequence[str]) -> UnfitError:
    first_uses = " ".join(f"(void){name};" for name in old)
    problem = f"the recorded lambda captures {', '.join(old)}, and the edit {', '.join(new)}"
    if added := [name for name in new if name not in old]:
        return UnfitError(
            f"{problem}; the record has no value for {', '.join(added)}, so record again with "
            "that captured; if a variable is only renamed, list the recorded arguments with --args"
        )
    return UnfitError(
        f"{problem}, so the captures have changed places; start the lambda with `{first_uses}`, "
        "which keeps their order"
    )


def _most_alike(names: Sequence[str], lambdas: _Lambdas) -> tuple[str, ...]:
    return min(lambdas, key=lambda each: (len({*names} - {*each}), len(each)), default=())


def _layout(captures: Sequence[Capture], start: int) -> tuple[dict[str, int], int]:
    """The offset of each, as a compiler would place them in this order, and where they end."""
    offsets, at = {}, 0
    for each in captures:
        at += -at % each.alignment
        offsets[each.name], at = start + at, at + each.size
    return offsets, start + at + -at % max(each.alignment for each in captures)


def _parts(
    number: int, closures: Sequence[Closure], old: _Lambdas, size: int
) -> Iterator[Part | Constant]:
    """Of the variant's parameter of that number and size."""
    done = shift = 0
    for closure in sorted(closures, key=lambda each: each.captures[0].offset):
        by_name, start = {each.name: each for each in closure.captures}, closure.captures[0].offset
        names = [*_most_alike(closure.names, old), ""]
        order = [by_name[name] for name in names if name in by_name]
        offsets, old_end = _layout(order, start + shift)
        yield Part(number, done + shift, start - done)
        done, new_end = start, _layout(closure.captures, start)[1]
        for each in closure.captures:
            yield Constant(bytes(each.offset - done))
            yield Part(number, offsets[each.name], each.size)
            done = each.offset + each.size
        yield Constant(bytes(new_end - done))
        done, shift = new_end, old_end - new_end
    yield Part(number, done + shift, size - done)


def _match(
    launch: RecordedLaunch,
    build: Build,
    sizes: tuple[Sequence[int], Sequence[int]],
    with_debug_info: Callable[[], Build | None],
    is_fresh: bool | None,
) -> Captures:
    if not (old := launch.signature.lambdas or _lambdas(launch.code, launch.kernel_name)):
        return _unknown("record")
    new = () if is_fresh is False else _lambdas(build.path, build.symbol, is_fresh=bool(is_fresh))
    if new == old:
        return Captures()
    closures = [each for each in _closures(build, with_debug_info) if each.captures]
    exact = [each.names for each in closures]
    if not new and not exact:
        return _unknown("variant")
    for names in exact:
        if not {*names} <= {*(recorded := _most_alike(names, old))}:
            raise _changed(recorded, names)
    covered = {_most_alike(names, old) for names in exact}
    for names in new:
        if names not in old and (recorded := _most_alike(names, old)) not in covered:
            raise _changed(recorded, names)
    if len(sizes[0]) != len(sizes[1]) or not exact:
        return Captures()
    operands: list[Operand] = []
    for number, (recorded_size, size) in enumerate(zip(*sizes, strict=True)):
        own = [each for each in closures if each.parameter == number]
        *parts, rest = _parts(number, own, old, size)
        assert isinstance(rest, Part)
        if rest.offset + rest.size != recorded_size:
            raise _changed(_most_alike(exact[0], old), exact[0])
        operands.append(Joined((*parts, rest)))
    moved = [n for n in exact if n != tuple(name for name in _most_alike(n, old) if name in n)]
    if not moved:
        return Captures()
    return Captures(tuple(operands), (Note.CAPTURES_BY_NAME(order=moved[0]),))


def match_captures(
    launch: RecordedLaunch,
    build: Build,
    sizes: tuple[Sequence[int], Sequence[int]],
    with_debug_info: Callable[[], Build | None],
    *,
    is_fresh: bool | None,
) -> Captures:
    """`sizes` are those of the recorded arguments and of the variant's parameters.

    The build `is_fresh` if it is of the sources on the disk, and None if only its line table can
    tell. Raises UnfitError.
    """
    with _reading:
        return _match(launch, build, sizes, with_debug_info, is_fresh)
