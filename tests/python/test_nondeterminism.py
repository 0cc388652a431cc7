"""What replay says of a kernel that disagrees with itself."""

import itertools
import json

import numpy as np
import pytest

from comparison_cases import compare_region, element_size, encode, reader
from mneme.snapshots.metadata import DType, Metadata
from mneme.snapshots.regions import Region
from mneme.worker.checks.spread import Samples, noisy_ranges
from mneme.worker.memory.state import RegionBytes
from support import instances, record, replay, run_mneme

JITTER = {"KERNEL_DOES": "jitter"}


@pytest.fixture
def jittery(app, records):
    record(records, [app, "moody"], env=JITTER)
    return records


def test_it_is_named_with_its_spread_and_a_policy_that_covers_only_that(jittery, tmp_path):
    (result,) = replay(jittery, env=JITTER, status=1)
    assert not result["verified"]
    assert result["error"].startswith("nondeterministic: 16 launches from the same inputs differ")
    assert "compare policy would cover that" in result["error"]
    (noisy,) = result["nondeterminism"]["ranges"]
    x = int.from_bytes(instances(jittery)[0].prologue.args[0], "little")
    assert (noisy["address"], noisy["size"], noisy["dtype"]) == (hex(x), 256, "f32")
    assert noisy["spread"] == pytest.approx(7e-6, rel=0.05)

    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps(result["nondeterminism"]["policy"]))
    assert replay(jittery, "--compare-policy", policy, env=JITTER)[0]["verified"]
    for does in ("drift", "jitter and miscount"):
        replay(jittery, "--compare-policy", policy, env={"KERNEL_DOES": does}, status=1)


def test_the_table_prints_the_policy_as_a_file(jittery, tmp_path):
    table = run_mneme("replay", "-rdb", jittery, "--format", "table", env=JITTER, status=1).stdout
    policy = tmp_path / "policy.yaml"
    policy.write_text(table[table.index("# For --compare-policy") :])
    assert replay(jittery, "--compare-policy", policy, env=JITTER)[0]["verified"]


def test_noise_does_not_excuse_a_steady_error_beside_it(jittery):
    (result,) = replay(jittery, env={"KERNEL_DOES": "jitter and miscount"}, status=1)
    assert "the record differs by more than that explains" in result["error"]
    assert not result["nondeterminism"]["explains_mismatch"]
    assert len(result["nondeterminism"]["policy"]["Addresses"]) == 1


@pytest.mark.parametrize("does", ["drift", "overread", "overrun"])
def test_a_kernel_that_is_always_wrong_in_the_same_way_is_not_called_so(app, records, does):
    record(records, [app, "moody"])
    (result,) = replay(records, env={"KERNEL_DOES": does}, status=1)
    assert result["nondeterminism"] is None
    assert "nondeterministic" not in result["error"]


def test_one_odd_launch_among_many_counts(app, records):
    record(records, [app, "moody"])
    (result,) = replay(records, env={"KERNEL_DOES": "drift late"}, status=1)
    assert result["nondeterminism"]["ranges"][0]["spread"] == pytest.approx(1e-3, rel=0.01)


def test_a_tolerance_that_is_too_tight_keeps_its_type(app, records):
    record(records, [app, "moody", "1e-7"], env=JITTER)
    (result,) = replay(records, env=JITTER, status=1)
    (noisy,) = result["nondeterminism"]["ranges"]
    assert noisy["label"].startswith("buffer 'x'")
    assert (noisy["size"], noisy["dtype"], noisy["threshold"]) == (256, "f32", 3e-5)


def test_large_arrays_of_one_allocation_get_a_range_each(app, records, tmp_path):
    record(records, [app, "large_jitter"])
    (result,) = replay(records, status=1)
    start = instances(records)[0].prologue.buffers[0].address
    ranges = result["nondeterminism"]["ranges"]
    found = [(int(each["address"], 16) - start, each["size"], each["dtype"]) for each in ranges]
    assert found == [(0, 4 << 20, "f32"), (8 << 20, 4 << 20, "f32")]
    assert result["nondeterminism"]["explains_mismatch"]
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps(result["nondeterminism"]["policy"]))
    assert replay(records, "--compare-policy", policy)[0]["verified"]


def analyse(recorded, *launches, name=None, dtype="u8"):
    """Each is the region's contents. They were zeros before."""
    size = len(bytes(recorded))
    padded = (bytes(each) + bytes(-size % 8) for each in (recorded, *launches))
    rows = np.stack([np.frombuffer(each, np.uint64) for each in padded])
    words = np.flatnonzero((rows != rows[0]).any(axis=0))
    expected = rows[0].view(np.uint8)[:size]
    contents = RegionBytes(
        Region(0x1000, expected.size, Metadata(dtype), name),
        reader(bytes(size)),
        reader(expected),
        None,
    )
    return noisy_ranges(contents, Samples(words * 8, rows[0, words], rows[1:, words], words[:0]))


def noisy(values, dtype, seed):
    """With up to two units of noise in the last place."""
    bits = encode(values, dtype).view(f"u{element_size(dtype)}")
    return (
        bits + np.random.default_rng(seed).integers(0, 3, bits.size).astype(bits.dtype)
    ).tobytes()


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_the_type_of_an_array_is_guessed(dtype):
    values = np.random.default_rng(0).standard_normal(512)
    (found,), covered = analyse(*(noisy(values, dtype, seed) for seed in range(8)))
    assert (found.dtype, found.address, found.size) == (dtype, 0x1000, 512 * found.dtype.size)
    assert covered


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("value", [0.1, 1234.5678, -3e7 / 7])
def test_the_type_of_one_sum_is_guessed(dtype, value):
    sums = (noisy(np.array([value]), dtype, seed).ljust(64, b"\0") for seed in range(8))
    (found,), _ = analyse(*sums)
    assert (found.dtype, found.size) == (dtype, found.dtype.size)
    assert found.largest_value == pytest.approx(abs(value))


def test_distant_arrays_get_a_range_each_and_integers_between_them_stay_exact():
    values = np.random.default_rng(0).standard_normal(64)
    counts = np.arange(1, 2049, dtype=np.int32).tobytes()
    ranges, covered = analyse(
        *(noisy(values, "f32", seed) + counts + noisy(values, "f64", seed) for seed in range(8))
    )
    found = [(each.address - 0x1000, each.size, each.dtype) for each in ranges]
    assert found == [(0, 256, "f32"), (256 + 8192, 512, "f64")]
    assert covered


def test_indices_in_a_varying_order_are_not_taken_for_floats():
    orders = (np.random.default_rng(seed).permutation(1000).astype(np.int32) for seed in range(8))
    (found,), _ = analyse(*orders)
    assert found.dtype == "u32"
    assert found.spread > 900


def test_a_record_far_outside_the_spread_is_not_covered():
    values = np.linspace(1, 2, 64)
    launches = (noisy(values, "f32", seed) for seed in range(8))
    (found,), covered = analyse(noisy(values + 0.01, "f32", 0), *launches)
    assert found.threshold < 1e-5
    assert not covered


def test_no_policy_covers_a_global():
    sums = (noisy(np.linspace(1, 2, 4), "f32", seed) for seed in range(8))
    (found,), covered = analyse(*sums, name="total")
    assert (found.label, found.threshold, covered) == ("global total", None, False)


@pytest.mark.parametrize("seed", range(4))
def test_a_policy_that_is_said_to_cover_the_launches_does(seed):
    random = np.random.default_rng(seed)
    claims = 0
    for _ in range(300):
        size = int(random.choice([1, 3, 4, 13, 64, 1001, 20000]))
        stored = random.choice(["f2", "f4", "f8", "i4"])
        values = (100 * random.standard_normal(size)).astype(stored).view(np.uint8)
        rows = np.tile(values[:size] | (0 if random.random() < 0.8 else 255), (5, 1))
        for column in random.integers(0, size, random.integers(1, 6)):
            rows[:, column] ^= random.integers(0, random.choice([4, 256]), 5, np.uint8)
        dtype = random.choice(list(DType)) if random.random() < 0.3 else "u8"
        ranges, covered = analyse(*rows, dtype=dtype)
        assert all(a.address + a.size <= b.address for a, b in itertools.pairwise(ranges))
        claims += covered
        for row in rows[1:] if covered else []:
            differs = row != rows[0]
            for each in ranges:
                start = each.address - 0x1000
                region = Region(start, each.size, Metadata(each.dtype, each.threshold))
                reads = (reader(each[start:].tobytes()) for each in (rows[0], row))
                assert compare_region(region, *reads).passed
                differs[start : start + each.size] = False
            assert not differs.any()
    assert claims > 100
