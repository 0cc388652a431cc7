"""Reads which LLVM wrote some bitcode, and for which target, without needing LLVM.

The format is that of https://llvm.org/docs/BitCodeFormat.html.
"""

import re
import string
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

BITCODE_MAGIC = b"BC\xc0\xde"

#: The blocks and the records in them that are read.
_IDENTIFICATION, _PRODUCER = 13, 1
_MODULE, _TRIPLE = 8, 2
_END_BLOCK, _ENTER_BLOCK, _DEFINE_ABBREVIATION, _UNABBREVIATED = range(4)
#: How an abbreviation encodes an operand. The format has no number for a literal.
_LITERAL, _FIXED, _VARIABLE, _ARRAY, _CHAR6 = -1, 1, 2, 3, 4
_CHAR6_LETTERS = string.ascii_lowercase + string.ascii_uppercase + string.digits + "._"
#: Both records are short and come early. Damage must not make the reader go on for long.
_MOST_OPERANDS = _MOST_RECORDS = 256


class Origin(NamedTuple):
    #: LLVM's major version. 0 if the bitcode does not say.
    version: int = 0
    #: Such as "nvptx64-nvidia-cuda". Empty if the bitcode is damaged.
    triple: str = ""


class _DamagedError(Exception):
    pass


class _Bits:
    def __init__(self, data: bytes, position: int) -> None:
        self._data, self.position = data, position

    def fixed(self, width: int) -> int:
        first, shift = divmod(self.position, 8)
        self.position += width
        if width > 64 or self.position > 8 * len(self._data):
            raise _DamagedError
        return (int.from_bytes(self._data[first : first + 9], "little") >> shift) % (1 << width)

    def variable(self, width: int) -> int:
        """Each chunk's highest bit says whether another follows."""
        value = 0
        for shift in range(0, 64, width - 1) if width > 1 else ():
            has_more, chunk = divmod(self.fixed(width), 1 << (width - 1))
            value |= chunk << shift
            if not has_more:
                return value
        raise _DamagedError

    def count(self, width: int) -> range:
        if (count := self.variable(width)) > _MOST_OPERANDS:
            raise _DamagedError
        return range(count)

    def skip_block(self) -> tuple[int, int, "_Bits"]:
        """Returns the block's kind, the width of its entries' numbers, and its contents."""
        kind, width = self.variable(8), self.variable(4)
        self.position += -self.position % 32
        words = self.fixed(32)
        contents = _Bits(self._data, self.position)
        self.position += 32 * words
        return kind, width, contents

    def encoding(self) -> tuple[int, int]:
        """One operand of an abbreviation: its encoding, and its value or width."""
        if self.fixed(1):
            return _LITERAL, self.variable(8)
        encoding = self.fixed(3)
        return encoding, self.variable(5) if encoding in (_FIXED, _VARIABLE) else 0

    def scalar(self, encoding: int, detail: int) -> int:
        if encoding == _LITERAL:
            return detail
        if encoding == _CHAR6:
            return ord(_CHAR6_LETTERS[self.fixed(6)])
        if encoding not in (_FIXED, _VARIABLE):
            raise _DamagedError
        return self.fixed(detail) if encoding == _FIXED else self.variable(detail)

    def abbreviated(self, operands: list[tuple[int, int]]) -> Iterator[int]:
        """An array is the last operand but one, and the last describes its elements."""
        for encoding, detail in operands:
            if encoding == _ARRAY:
                yield from [self.scalar(*operands[-1]) for _ in self.count(6)]
                return
            yield self.scalar(encoding, detail)


def _text_record(bits: _Bits, width: int, code: int) -> str:
    """The block's first record with that code."""
    abbreviations: list[list[tuple[int, int]]] = []
    for _ in range(_MOST_RECORDS):
        entry, record = bits.fixed(width), []
        if entry == _ENTER_BLOCK:
            bits.skip_block()
        elif entry == _DEFINE_ABBREVIATION:
            abbreviations.append([bits.encoding() for _ in bits.count(5)])
        elif entry == _UNABBREVIATED:
            record = [bits.variable(6), *[bits.variable(6) for _ in bits.count(6)]]
        elif entry == _END_BLOCK or entry > _UNABBREVIATED + len(abbreviations):
            break
        else:
            record = list(bits.abbreviated(abbreviations[entry - _UNABBREVIATED - 1]))
        if record[:1] == [code]:
            return "".join(chr(each % 128) for each in record[1:])
    return ""


def origin_of(bitcode: bytes) -> Origin:
    bits, version = _Bits(bitcode, 8 * len(BITCODE_MAGIC)), 0
    with suppress(_DamagedError):
        while bitcode.startswith(BITCODE_MAGIC) and bits.fixed(2) == _ENTER_BLOCK:
            kind, width, contents = bits.skip_block()
            if kind == _MODULE:
                return Origin(version, _text_record(contents, width, _TRIPLE))
            if kind == _IDENTIFICATION:
                found = re.match(r"LLVM(\d{1,3})\.", _text_record(contents, width, _PRODUCER))
                version = int(found[1]) if found else 0
    return Origin(version)
