"""The GPU's comparison and copy kernels, against the CPU's."""

import itertools

import numpy as np
import pytest

import mneme
from comparison_cases import compare_region, large_pairs, reader
from mneme.snapshots.regions import Region
from mneme.snapshots.rule import Rule, native_rule
from mneme.snapshots.tiles import TILE_SIZE, plan_of, screen_on_host


class Gpu:
    def __init__(self, allocate):
        from mneme.devices.cuda import driver as cuda_driver
        from mneme.devices.cuda.memory import OwnMemory, Pages
        from mneme.devices.cuda.tiles import CudaTiles, load_replay_kernels

        self.call, self.cu = cuda_driver.call, cuda_driver.cu
        self.allocate = allocate
        self.tiles = CudaTiles(load_replay_kernels(), OwnMemory(Pages(0)))

    def write(self, address, data):
        self.call(self.cu.cuMemcpy, address, data.ctypes.data, data.size)
        return address

    def reader(self, address):
        def read(offset, size):
            data = np.empty(size, np.uint8)
            self.call(self.cu.cuMemcpy, data.ctypes.data, address + offset, size)
            return data

        return read


@pytest.fixture
def gpu(gpu_memory):
    return Gpu(gpu_memory)


def comparing(expected, actual, size, rule):
    return plan_of(expected, actual, size, rules=[native_rule(rule)])


def rules_for(dtype):
    for kind, norm, threshold in itertools.product(
        mneme.ThresholdKind, mneme.Norm, (0, 0.01, 1e30)
    ):
        yield mneme.Metadata(dtype, threshold, kind, norm)
    yield Rule(dtype, unordered=dtype.size)
    for (rtol, atol), guessed in itertools.product([(0.01, 0), (0.3, 1e-3)], (False, True)):
        yield from [Rule(dtype, 1.0, rtol=rtol, atol=atol, guessed=guessed)] * dtype.is_float


@pytest.mark.parametrize("dtype", list(mneme.DType))
def test_agrees_with_the_cpu_to_the_bit(gpu, dtype):
    first, second = gpu.allocate(8 * TILE_SIZE), gpu.allocate(8 * TILE_SIZE)
    shifts = itertools.cycle([(0, 0), (8, 8), (3, 3), (0, 5)])
    verdicts = set()
    for (expected, actual), shift in zip(large_pairs(dtype), shifts, strict=False):
        addresses = gpu.write(first + shift[0], expected), gpu.write(second + shift[1], actual)
        for rule in rules_for(dtype):
            region = Region(0, expected.size, rule)
            found = gpu.tiles.screen(comparing(*addresses, region.size, region.rule))
            on_host = comparing(expected.ctypes.data, actual.ctypes.data, region.size, region.rule)
            assert found.tobytes() == screen_on_host(on_host).tobytes(), region.rule
            report = compare_region(region, *map(gpu.reader, addresses), found)
            assert repr(report) == repr(compare_region(region, reader(expected), reader(actual)))
            verdicts.add(report.passed)
    assert verdicts == {True, False}


def test_agrees_with_the_cpu_beyond_2_to_the_31_elements(gpu):
    size = 2 * (2**31 + 70001)
    addresses = gpu.allocate(size), gpu.allocate(size)
    for address in addresses:
        gpu.call(gpu.cu.cuMemsetD8, address, 0, size)
    changes = {2**32 + 2: 2.0, size - 2: 3.0}
    for offset, value in changes.items():
        gpu.write(addresses[1] + offset, np.array([value], np.float16).view(np.uint8))

    region = Region(0, size, mneme.Metadata("f16", 1, "absolute", "l1"))
    found = gpu.tiles.screen(comparing(*addresses, size, region.rule))
    report = compare_region(region, *map(gpu.reader, addresses), found)
    assert (report.passed, report.error, report.bad_count) == (False, 5, 2)
    assert (report.first_bad_offset, report.worst.offset) == tuple(changes)

    expected, actual = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
    for offset, value in changes.items():
        actual.view(np.float16)[offset // 2] = value
    assert compare_region(region, reader(expected), reader(actual)) == report


def test_copies_exactly_the_bytes_of_each_task_at_any_alignment(gpu):
    source = np.random.default_rng(0).integers(1, 256, 3 * TILE_SIZE, np.uint8)
    wanted = np.zeros(32 * TILE_SIZE, np.uint8)
    origin, target = (gpu.write(gpu.allocate(each.size), each) for each in (source, wanted))
    tasks, end = [], 0
    for size, start, gap in itertools.product((1, 15, 33, 2 * TILE_SIZE + 5), (0, 7), (16, 23)):
        at = end + -end % 16 + gap
        tasks.append((origin + start, target + at, size, False))
        wanted[at : (end := at + size)] = source[start:][:size]
    tasks.append((origin, target + end, 2 * TILE_SIZE + 9, True))
    wanted[end:][: 2 * TILE_SIZE + 9] = np.resize(source[:TILE_SIZE], 2 * TILE_SIZE + 9)
    *columns, repeats = zip(*tasks, strict=True)
    gpu.tiles.copy(plan_of(*columns, repeats=repeats))
    assert np.array_equal(gpu.reader(target)(0, wanted.size), wanted)
