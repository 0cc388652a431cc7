"""Guesses the type of an array from its values.

A wrong guess can hide a wrong result. If f32 data is judged as f64, every other element lies in the
low bits of a mantissa, where no error counts. So a float is taken to be wide only if its lower half
is *noise*: random bits, as the end of a mantissa is, and no numbers of the narrower type. A guess
that lacks such evidence is not *sure*. It serves to show values, and never gets a tolerance.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mneme._support.dtypes import DType, values_of

Words = NDArray[np.uint64]

#: Fewer distinct 8-byte words than this are evidence of nothing.
_LEAST_WORDS = 16
#: A sample is also guessed in up to this many parts, of at least so many words each.
_PARTS, _LEAST_PART = 16, 128
_SIXTEEN_BITS = {DType.F16, DType.BF16}


class Guess(NamedTuple):
    dtype: DType
    is_sure: bool = False
    #: It is sure only that the type is f16 or bf16.
    either_half: bool = False


def is_ordinary(values: NDArray[np.float64], dtype: DType) -> NDArray[np.bool_]:
    """False for NaN, and for floats as tiny or huge as integers are when their bits are so read.

    `mayBeInteger` in cpp/compare/Screen.hpp has the same limits.
    """
    most = 2.0**500 if dtype is DType.F64 else 2.0**100
    least = 2.0**-14 if dtype is DType.F16 else 1 / most
    return np.asarray((values == 0) | ((abs(values) >= least) & (abs(values) <= most)))


def _share(chosen: NDArray[np.bool_]) -> float:
    return int(np.count_nonzero(chosen)) / max(chosen.size, 1)


def _distinct(words: Words) -> Words:
    ordered = np.sort(words)
    return ordered.compress(np.diff(ordered, prepend=np.uint64(0)) != 0)


def _exponents(halves: NDArray[Any]) -> NDArray[np.int64]:
    """Of 16-bit or 32-bit halves, read as bf16 or f32. Zeros and small integers are left out."""
    biased = (halves >> (8 * halves.itemsize - 9) & 0xFF).astype(np.int64)
    return np.asarray(biased[(biased != 0) & (biased != 0xFF)] - 127)


def _is_noise(halves: NDArray[Any]) -> bool:
    """Of random bits, a quarter read as huge numbers and a quarter as tiny ones."""
    exponents = _exponents(halves)
    is_spread = min(_share(exponents > 60), _share(exponents < -60)) > 0.08
    return is_spread and exponents.size >= _LEAST_WORDS


def _are_near(halves: NDArray[Any]) -> bool:
    """Whether they read as numbers of like magnitudes, as the upper halves of floats do."""
    exponents = np.sort(_exponents(halves))
    middle = exponents[exponents.size // 2 :][:1]
    return exponents.size >= _LEAST_WORDS and _share(abs(exponents - middle) <= 24) > 0.8


def _are_alike(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> bool:
    """Whether two sets of bytes have about the same histogram, apart from their zeros."""
    first, second = (np.bincount(each[each != 0] >> 4, minlength=16) for each in (one, other))
    distance = abs(first / max(first.sum(), 1) - second / max(second.sum(), 1)).sum() / 2
    return bool(distance < 0.2 + 1.5 / np.sqrt(one.size))


class Hints(NamedTuple):
    #: The float types in the kernel's name. They may mislead: cuDNN says "f16" for bf16 too.
    mentions: Collection[DType] = ()
    #: The types of the tensors that the launch's operator is given.
    operands: Collection[DType] = ()


_NO_HINTS = Hints()


def _with_hints(of_values: Guess, hints: Hints) -> Guess:
    """For a guess of f16 or bf16. A hint settles it only if nothing speaks for the other type."""
    of_operator = _SIXTEEN_BITS.intersection(hints.operands)
    if len(hinted := of_operator or _SIXTEEN_BITS.intersection(hints.mentions)) != 1:
        return of_values
    (dtype,) = hinted
    is_settled = of_values.dtype is dtype if of_values.is_sure else bool(of_operator)
    return Guess(of_values.dtype if of_values.is_sure else dtype, True, not is_settled)


def _sixteen_bit_float(halves: NDArray[np.uint16], hints: Hints) -> Guess:
    """When f16 values are read as bf16, their exponents lie eight times as far apart."""
    exponents = np.sort(_exponents(halves))
    ranks = [exponents.size // 20, exponents.size // 2, -exponents.size // 20]
    low, middle, high = exponents[ranks].tolist()
    has_both_signs = 0.1 < _share(halves >= 0x8000) < 0.9
    # The exponents of floats crowd towards the largest. Those of 16-bit integers lie evenly.
    if high - low > 24 and not has_both_signs and middle - low < 1.6 * (high - middle):
        return Guess(DType.F16)
    if high - low <= 12:
        # f16 values of one sign and one magnitude read as bf16 values of another magnitude.
        is_lopsided = middle - low > high - middle
        is_sure = is_lopsided and (has_both_signs or -4 < middle < 4)
        return _with_hints(Guess(DType.BF16, is_sure), hints)
    # A mantissa starts with 0 more often than with 1. Bit 6 starts the mantissa of a bf16.
    may_be_bf16 = _share(halves[halves != 0] & 0x40 == 0) > 0.56 - 1 / np.sqrt(halves.size)
    return _with_hints(Guess(DType.F16, bool(high - low > 24 and not may_be_bf16)), hints)


def _likeliest(words: Words, widest: int, mentions: Collection[DType]) -> DType:
    """For values that are too few or too round to prove their type."""
    low, high = words.view(np.uint32).reshape(-1, 2).T
    singles, doubles = (abs(values_of(words, each)) for each in (DType.F32, DType.F64))
    singles = singles[singles != 0]
    fits_f64 = widest == 8 and bool(((doubles > 1e-60) & (doubles < 1e60)).all())
    if fits_f64 and not (low & 0xFFFFFF).any() and not (low == high).all():
        return DType.F64
    lower, upper = words.view(np.uint16).reshape(-1, 2).T
    if widest == 2 or (lower == upper).all():
        return DType.BF16 if (abs(_exponents(lower)) < 6).all() else DType.F16
    fits_f32 = ((singles > 1e-7) & (singles < 1e9)).all() and list(mentions) != [DType.F64]
    if fits_f64 and not fits_f32:
        return DType.F64
    return DType.F32 if is_ordinary(singles, DType.F32).all() else DType.I32


def _has_one_number_in_each(words: Words, dtype: DType) -> bool:
    """Whether some element's halves are too far apart to be two numbers of a narrower type."""
    halves = words.view(f"u{dtype.size // 2}").reshape(-1, 2)
    exponents = (halves >> (4 * dtype.size - 9) & 0xFF).astype(np.int64)
    are_far = abs(exponents[:, 0] - exponents[:, 1]) > 64
    return bool((are_far & exponents.all(axis=1)).any())


def _guess_one(words: Words, widest: int, hints: Hints) -> Guess:
    """`words` are distinct, and none is zero."""
    mentions = hints.mentions
    singles, halves = words.view(np.uint32), words.view(np.uint16)
    is_enough = words.size >= _LEAST_WORDS
    are_floats = is_ordinary(values_of(singles[singles != 0], DType.F32), DType.F32)
    if widest >= 4 and _share(are_floats) < 0.2:
        is_long = widest == 8 and is_enough and bool((singles[1::2] + 1 <= 1).all())
        return Guess(DType.I64 if is_long else DType.I32, is_enough)
    if widest == 8 and _is_noise(singles[::2]) and _are_near(singles[1::2]):
        return Guess(DType.F64, True)
    octets = words.view(np.uint8)
    if widest == 1 or (is_enough and _are_alike(octets[::2], octets[1::2])):
        named = [each for each in mentions if each.size == 1]
        return Guess(named[0] if len(named) == 1 else DType.U8)
    # Round numbers, such as small whole ones, end in zeros and not in noise.
    is_round = not (singles[::2] & 0xFFFFFF).any() or not (halves[::2] & 0x3FF).any()
    if widest >= 4 and singles[::2].any() and _is_noise(halves[::2]):
        is_sure = is_enough and _are_near(singles)
        return Guess(DType.I32) if _is_noise(halves[1::2]) else Guess(DType.F32, is_sure)
    if _exponents(halves).size >= 4 * _LEAST_WORDS and (widest == 2 or not is_round):
        return _sixteen_bit_float(halves, hints)
    # A reduction's result is a single number, so the kernel's name must help.
    likeliest = _likeliest(words, widest, mentions)
    is_named = list(mentions) == [likeliest]
    if is_named and likeliest.size == 2:
        return _with_hints(Guess(likeliest), hints)
    return Guess(likeliest, is_named and _has_one_number_in_each(words, likeliest))


def _contradicts(part: Guess, whole: DType) -> bool:
    """Whether errors in that part could hide, if it were judged as the type of the whole."""
    if part.dtype.is_float:
        return part.is_sure and part.dtype.size < whole.size
    return whole.size == 2 if part.is_sure else part.dtype.size == 1


def guess_type(words: Words, widest: int = 8, hints: Hints = _NO_HINTS) -> Guess | None:
    """`words` are a sample in the array's order. None if they are all zero.

    No element has more than `widest` bytes.
    """
    if not words.any():
        return None
    whole = _guess_one(_distinct(words), widest, hints)
    if not whole.is_sure or not whole.dtype.is_float:
        return whole
    # One pointer may lead to several arrays of different types.
    for part in map(_distinct, np.array_split(words, min(words.size // _LEAST_PART, _PARTS) or 1)):
        is_telling = part.size >= _LEAST_PART // 2
        if is_telling and _contradicts(_guess_one(part, widest, hints), whole.dtype):
            return Guess(whole.dtype)
    return whole
