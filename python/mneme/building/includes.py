"""Finds the user's headers that a source may include.

A compiler's dependency file cannot do this job: NVRTC writes none, and a search must know whether
its variant has changed before anything is compiled.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mneme._support.files import read_bounded
from mneme.building.variant_file import LARGEST_VARIANT

#: Through these, the environment gives a compiler more directories or options.
COMPILER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
_INCLUDE = re.compile(rb'#\s*(?:include\w*|embed)\s*(?:"([^"\n]+)"|<([^>\n]+)>)?')
#: Compiler flags that cannot make it read a file that `#include` lines do not lead to.
_PLAIN_FLAG = re.compile(
    r"-(?:[DU]|W(?![pal],)|O\d|g|G$|m[a-z]|-?std=|-?use_fast_math|-?(?:fmad|ftz|prec-\w+|maxrregcount)="
    r"|-?lineinfo|-?restrict|f(?:no-)?(?:fast-math|fp-contract|unroll|openmp|tree-))"
)


def included_names(text: bytes) -> list[str]:
    """What each `#include` names. The name is empty if a macro gives it."""
    found = _INCLUDE.findall(text.replace(b"\\\n", b""))
    return [os.fsdecode(quoted + angled) for quoted, angled in found]


def headers_of(
    text: bytes, beside: Path, directories: Sequence[Path]
) -> Iterator[tuple[Path, bytes] | None]:
    """Each header with its contents, and None for each `#include` whose name is a macro."""
    waiting = [(beside, text)]
    seen = set()
    while waiting:
        beside, text = waiting.pop()
        for name in included_names(text):
            if not name:
                yield None
            for directory in (beside, *directories):
                path = directory / name.replace("\0", "")
                if os.path.isfile(path) and path.resolve() not in seen:  # noqa: PTH113
                    seen.add(path.resolve())
                    waiting.append((path.parent, read_bounded(path, LARGEST_VARIANT)))
                    yield path, waiting[-1][1]


def may_read_other_files(texts: Sequence[bytes], flags: Sequence[str]) -> bool:
    """Whether the compiled code may depend on files that `headers_of` does not find."""
    return (
        any(b"__has_include" in text for text in texts)
        or not all(map(_PLAIN_FLAG.match, flags))
        or any(map(os.environ.get, COMPILER_VARIABLES))
    )
