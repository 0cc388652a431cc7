"""Finds the matrices and the sizes of a library's GEMM, whose one parameter is a large structure.

Nothing declares that structure. So the sizes are looked for among its integers, and a choice counts
only if the recorded result is the product that it stands for.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mneme.arguments.pointers import Pointer

_SAMPLES = 96
#: A bias or an activation hides part of the product, but a wrong choice explains nearly nothing.
_LEAST_EXPLAINED = 0.4
#: The last elements of the result may have had their values before.
_LEAST_CHANGED = 0.9
_MOST_INPUTS = 6


class Matrix(NamedTuple):
    pointer: Pointer
    #: All elements from the pointer on.
    values: NDArray[Any]


@dataclass(frozen=True)
class Gemm:
    """C is M x N and row-major. So are A, which is M x K, and B, unless they are transposed."""

    pointers: Mapping[str, Pointer]
    sizes: Mapping[str, int]
    #: For A and for B.
    transposed: tuple[bool, bool]

    def describe(self) -> str:
        a, b = self.transposed
        factors = "A[K, M]^T" if a else "A[M, K]", "B[N, K]^T" if b else "B[K, N]"
        return f"C[M, N] from {' x '.join(factors)}, all row-major"


def _lines(values: NDArray[Any], chosen: NDArray[Any], count: int, depth: int) -> Iterator[Any]:
    """The chosen ones of `count` lines of `depth` elements: as rows, and then as columns."""
    own = values[: count * depth]
    yield own.reshape(count, depth)[chosen].astype(np.float32)
    yield own.reshape(depth, count)[:, chosen].T.astype(np.float32)


def _explained(product: NDArray[Any], before: NDArray[Any], after: NDArray[Any]) -> float:
    """The share of the result's variance that the product explains, beyond what `before` does."""
    if not (np.isfinite(product).all() and np.isfinite(after).all()):
        return 0
    if not np.ptp(after):  # The inputs are constant too, and only a multiple of K can show.
        return _LEAST_EXPLAINED * (1 + np.allclose(product, after, 0.01)) * (not np.ptp(product))
    known = np.column_stack([np.ones(after.size), np.nan_to_num(before, posinf=0, neginf=0)])
    own, rest = (
        each - known @ np.linalg.lstsq(known, each, rcond=None)[0] for each in (product, after)
    )
    return float((own @ rest) ** 2 / ((own @ own) * (rest @ rest) or np.inf))


def _choices(
    result: Matrix, before: NDArray[Any], inputs: Sequence[Matrix], m: int, n: int, k: int
) -> Iterator[tuple[float, Gemm]]:
    rows, columns = np.random.default_rng(0).integers([[m], [n]], size=(2, _SAMPLES))
    old, new = (each[rows * n + columns].astype(np.float64) for each in (before, result.values))
    for a, b in itertools.product(inputs, repeat=2):
        if a.values.size < m * k or b.values.size < k * n or a.values.itemsize != b.values.itemsize:
            continue
        pairs = itertools.product(
            enumerate(_lines(a.values, rows, m, k)), enumerate(_lines(b.values, columns, n, k))
        )
        pointers = {"A": a.pointer, "B": b.pointer, "C": result.pointer}
        # Where the values cannot decide, arrays of just the right size do.
        tightness = (m * k / a.values.size + k * n / b.values.size + (a is not b)) / 1000
        for (a_form, left), (b_form, right) in pairs:
            share = _explained((left * right).sum(axis=1, dtype=np.float64), old, new)
            if share >= _LEAST_EXPLAINED:
                yield (
                    share + tightness,
                    Gemm(pointers, {"M": m, "N": n, "K": k}, (bool(a_form), not b_form)),
                )


def find_gemm(
    result: Matrix, before: NDArray[Any], changed: int, inputs: Sequence[Matrix], numbers: set[int]
) -> Gemm | None:
    """`before` is what the result's array held, of which the first `changed` elements have changed.

    `numbers` may be its sizes.
    """
    inputs = sorted(inputs, key=lambda each: -each.values.size)[:_MOST_INPUTS]
    largest = max((each.values.size for each in inputs), default=0)
    sizes = sorted(each for each in numbers if 0 < each <= max(largest, changed))
    with np.errstate(all="ignore"):
        found = [
            each
            for m, n in itertools.product(sizes, repeat=2)
            if changed <= m * n <= min(result.values.size, changed / _LEAST_CHANGED)
            for k in sizes
            if k > 1 and max(m, n) * k <= largest
            for each in _choices(result, before, inputs, m, n, k)
        ]
    return max(found, key=lambda each: each[0])[1] if found else None
