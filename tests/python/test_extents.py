"""The arithmetic on ranges of addresses, against sets of the addresses themselves."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mneme._support.extents import from_pairs, overlaps, round_out, subtract
from mneme.snapshots.pieces import VECTOR_SIZE, batches, cut_up, pack

ranges = st.lists(st.tuples(st.integers(0, 80), st.integers(1, 40)), max_size=6)


def extents_from(starts_and_sizes):
    return from_pairs((start, start + size) for start, size in starts_and_sizes)


def addresses_in(extents):
    return [address for start, stop in extents.tolist() for address in range(start, stop)]


@given(ranges, ranges, st.sampled_from([1, 4, 16]))
def test_rounding_subtracting_and_overlapping(first, second, alignment):
    first, second = extents_from(first), round_out(extents_from(second))
    rounded = round_out(first, alignment)
    pages = {address // alignment for address in addresses_in(first)}
    assert addresses_in(rounded) == [at for at in range(200) if at // alignment in pages]
    taken = set(addresses_in(second))
    assert addresses_in(subtract(rounded, second)) == sorted(set(addresses_in(rounded)) - taken)
    assert overlaps(first, second).tolist() == [bool(taken & set(range(*each))) for each in first]


@given(ranges, st.integers(1, 50))
def test_pieces_cover_their_owners_and_pack_apart(owners, most):
    starts, sizes = np.array(owners, np.int64).reshape(-1, 2).T
    pieces = cut_up(sizes, most)
    addresses = pieces.addresses(starts)
    cut = extents_from(zip(addresses, pieces.sizes, strict=True))
    assert addresses_in(cut) == addresses_in(extents_from(owners))

    packing = pack(addresses, pieces.sizes)
    assert not ((packing.places - addresses) % VECTOR_SIZE).any()
    vectors = [
        vector
        for place, size in zip(packing.places, pieces.sizes, strict=True)
        for vector in range(place // VECTOR_SIZE, (place + size - 1) // VECTOR_SIZE + 1)
    ]
    assert vectors == list(range(packing.size // VECTOR_SIZE))

    groups = batches(addresses, pieces.sizes, 64)
    assert [at for group in groups for at in range(len(pieces))[group]] == list(range(len(pieces)))
    assert all(pack(addresses[each][:-1], pieces.sizes[each][:-1]).size < 64 for each in groups)
