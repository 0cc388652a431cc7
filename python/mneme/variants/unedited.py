"""Explains why a source that nobody has edited does not give the recorded result."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mneme.records.launch import RecordedLaunch
from mneme.variants.variant_file import VariantFile, as_utf8

_CAUSE = (
    "the compiler's options probably differ from the program's, as with --use_fast_math; give them "
    "with --compiler-flag, or use --compile-commands"
)


def _is_older(path: Path, launch: RecordedLaunch) -> bool:
    with suppress(OSError):
        return path.stat().st_mtime_ns <= launch.prologue.stat().st_mtime_ns
    return False


def _has_contents(path: Path | None, contents: bytes) -> bool:
    with suppress(OSError):
        return bool(path and path.is_file() and as_utf8(path.read_bytes()) == contents)
    return False


def other_options(file: VariantFile, launch: RecordedLaunch, symbol: str) -> Iterator[str]:
    """`symbol` is that of the variant's kernel."""
    if not file.is_source or file.defines or not all(_is_older(p, launch) for p, _ in file.headers):
        return
    source = launch.source_file
    recorded = launch.source_copy or (source if source and _is_older(source, launch) else None)
    if any(_has_contents(recorded, text) for text in (file.contents, *dict(file.headers).values())):
        if _has_contents(recorded, file.contents) or _is_older(Path(file.path), launch):
            yield f"the source is as it was recorded, so {_CAUSE}"
    elif symbol == launch.kernel_name and file.is_on_disk and _is_older(Path(file.path), launch):
        yield f"if the source is as it was recorded, {_CAUSE}"
