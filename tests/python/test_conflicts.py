"""The search for conflicts, on made-up logs, and what it reads off machine code."""

import ctypes

import numpy as np
import pytest

from mneme import _core
from mneme._support.extents import from_pairs
from mneme.binary.elf import MachineCode
from mneme.binary.line_tables import LineTable
from mneme.devices.cuda import function_kernels
from mneme.devices.cuda.access_log import CAUSES, EVENT, NEVER, Deed
from mneme.devices.cuda.instructions import Instructions, Trait
from mneme.devices.interface import TraceError
from mneme.model.finding import Check, Failure
from mneme.model.races import Access, Cause, Conflict
from mneme.report.sentences import describe
from mneme.worker.checks.excuses import Placed, is_excused
from support import lines_of, run, tool

#: The steps that are no events, and what each says of its instruction.
SILENT = {"fence": Trait.DEVICE_FENCE, "block_fence": Trait.BLOCK_FENCE, "vote": Trait.COLLECTIVE}
#: The accesses beside plain reads, writes and updates.
SPECIAL = {
    "poll": (Deed.READ, Trait.STRONG),
    "signal": (Deed.WRITE, Trait.STRONG),
    "update": (Deed.UPDATE, Trait.STRONG),
    "block_update": (Deed.UPDATE, Trait.STRONG | Trait.BLOCK_SCOPED),
    "swap": (Deed.UPDATE, Trait.STRONG | Trait.COMPARE_AND_SWAP),
}


def conflicts(log, *, unsampled=(), refusal=NEVER, has_one_code=False):
    """A step is `BLOCK.THREAD DEED [PLACE[:FIRST-END] [VALUE]]`, and has its own instruction.

    A place that starts with "s" is in shared memory. Each thread's steps are apart in the code,
    unless the log `has_one_code`.
    """
    events, traits, places, counts = [], np.zeros(1024, np.uint8), {}, {}
    for step in log.split(";"):
        who, name, *rest = step.split()
        block, thread = map(int, who.split("."))
        counts[who] = counts.get(who, 0) + 1
        instruction = counts[who] + (0 if has_one_code else 32 * list(counts).index(who))
        if name in SILENT:
            traits[instruction] = SILENT[name]
            continue
        deed, traits[instruction] = SPECIAL.get(name) or (Deed[name.upper()], 0)
        place, _, span = (rest or [""])[0].partition(":")
        first, end = map(int, (span or "0-4").split("-"))
        line = 16 * places.setdefault(place, len(places))
        value = int(rest[1]) if rest[1:] else 1 + len(events)
        value = value * 0x1111_1111_1111_1111 % 2**64 if rest else 1 << thread % 32
        where = line, value, block, instruction, 2**end - 2**first, thread
        events.append((*where, deed, place.startswith("s"), block not in unsampled))
    return _core.find_conflicts(np.array(events, EVENT).view(np.uint8), traits, refusal)


def causes(log, **options):
    return sorted({str(CAUSES[rows[0, -1]]) for rows in conflicts(log, **options)})


HAND_OVER = "0.0 {write} x; 0.0 {fence}; 0.0 update flag; 1.0 update flag; 1.0 {read} x"
THROUGH_BARRIERS = (
    "0.40 write x; {first} 0.0 fence; 0.0 signal flag; {second} 1.0 poll flag; 1.0 barrier; "
    "1.40 barrier; 1.40 read x"
)
BARRIER = "0.40 barrier; 0.0 barrier;"


@pytest.mark.parametrize(
    ("log", "found"),
    [
        ("0.0 write x; 0.0 read x; 0.1 read y; 1.0 read y", []),
        ("0.0 write x; 0.1 read x", ["lanes"]),
        ("0.0 read s; 0.32 write s", ["warps"]),
        ("0.0 write x; 1.0 write x", ["blocks"]),
        ("0.0 write s; 1.0 write s", []),
        # Bytes.
        ("0.0 write s:0-1; 0.1 write s:1-2; 0.2 write s:2-4; 0.1 read s:1-2", []),
        ("0.0 write s:3-4; 0.1 write s:4-5; 0.2 write s:5-6; 0.3 read s:0-4", ["lanes"]),
        # The last reader is not the only one.
        ("0.32 read s; 0.0 read s; 0.0 write s", ["warps"]),
        # Barriers.
        ("0.0 write s; 0.0 barrier; 0.32 barrier; 0.32 read s", []),
        ("0.0 barrier; 0.32 barrier; 0.0 write s; 0.0 barrier; 0.32 read s", ["warps"]),
        ("0.0 write x; 0.0 barrier; 1.0 barrier; 1.0 read x", ["blocks"]),
        ("0.1 warp_barrier; 0.0 write s; 0.0 warp_barrier; 0.1 read s", []),
        ("0.0 write s; 0.0 warp_barrier; 0.32 warp_barrier; 0.32 read s", ["warps"]),
        ("0.0 write s; 0.0 vote; 0.1 read s", []),
        ("0.0 write s; 0.0 named_barrier; 0.32 named_barrier; 0.32 read s", []),
        ("0.0 write s; 0.0 named_barrier; 0.32 read s", ["warps"]),
        ("0.32 wait; 0.0 write s; 0.0 arrive; 0.32 read s", []),
        ("0.0 arrive; 0.0 write s; 0.32 wait; 0.32 read s", ["warps"]),
        # Equal stores.
        ("0.0 write x 7; 1.0 write x 7", []),
        ("0.0 write s 7; 0.0 read s; 0.32 write s 7; 0.32 read s", []),
        ("0.0 write s 7; 0.1 write s 7; 0.32 read s", ["warps"]),
        ("0.0 read x; 0.0 write x 7; 1.0 write x 7", ["blocks"]),
        ("0.0 write s 0; 0.0 barrier; 0.32 barrier; 0.32 read s; 0.0 write s 0", ["warps"]),
        # Atomics.
        ("0.0 update x; 1.0 update x; 1.1 poll x", []),
        ("0.0 update x; 1.0 read x", ["blocks"]),
        ("0.0 write x; 0.0 update x; 1.0 update x", ["blocks"]),
        ("0.0 block_update x; 0.32 block_update x", []),
        ("0.0 block_update x; 1.0 update x", ["scope"]),
        ("0.0 read x; 1.0 read x; 0.0 swap x; 1.0 swap x", []),
        ("0.0 update x; 1.0 update x; 1.0 write x", []),
        # Hand-overs.
        (HAND_OVER.format(write="write", fence="fence", read="read"), []),
        (HAND_OVER.format(write="write", fence="vote", read="read"), ["fence"]),
        (HAND_OVER.format(write="write", fence="block_fence", read="read"), ["fence"]),
        (HAND_OVER.format(write="signal", fence="fence", read="poll"), []),
        (HAND_OVER.format(write="signal", fence="vote", read="poll"), ["fence"]),
        ("0.0 fence; 0.0 update flag; 0.0 write x; 1.0 update flag; 1.0 read x", ["blocks"]),
        ("0.0 write x; 0.0 fence; 0.0 update flag; 1.0 read x", ["blocks"]),
        ("1.0 poll flag; 0.0 write x; 0.0 fence; 0.0 signal flag; 1.0 read x", []),
        (
            "0.0 write x; 0.0 block_fence; 0.0 update flag; 0.32 update flag; 0.32 fence; "
            "0.32 update flag; 1.0 update flag; 1.0 read x",
            [],
        ),
        (THROUGH_BARRIERS.format(first=BARRIER, second=""), []),
        (THROUGH_BARRIERS.format(first="", second=BARRIER), ["blocks"]),
    ],
)
def test_the_conflicts_of_a_log(log, found):
    assert causes(log) == found


def test_a_block_whose_barriers_were_left_out_counts_as_one_thread():
    log = THROUGH_BARRIERS.format(first="0.0 read x;", second="")
    assert causes(log) == ["blocks", "warps"]
    assert causes(log, unsampled=[0], refusal=0) == []
    assert causes(log.replace("fence", "vote"), unsampled=[0], refusal=0) == ["fence"]


def test_a_group_has_all_the_bytes_that_two_instructions_race_on():
    log = "0.0 write x:0-4; 1.0 write x:0-4; 2.0 write x:0-4; 0.1 write y:8-16; 1.1 write y:8-16"
    (rows,) = conflicts(log, has_one_code=True)
    assert rows[:, :4].tolist() == [[0, 1, 0, 4], [3, 4, 8, 16]]


def race(cause, deeds, elements, memory="y", offsets=(0, 16)):
    accesses = tuple(Access(e, offset=at) for e, at in zip(deeds.split(), offsets, strict=True))
    extents = from_pairs((4 * at, 4 * at + 4) for at in elements)
    return Placed(Conflict(Cause(cause), accesses=accesses), memory, extents)


@pytest.mark.parametrize(
    ("new", "recorded", "is_expected"),
    [
        (race("blocks", "write read", [7]), [race("warps", "read write", [7, 8])], True),
        (race("blocks", "write read", [7]), [race("blocks", "read write", [7], "z")], False),
        (race("blocks", "write read", [7]), [race("blocks", "read write", [8])], False),
        (race("warps", "write read", range(256)), [race("warps", "read write", range(8))], False),
        (race("warps", "write read", range(256)), [race("warps", "read write", range(200))], True),
        (race("blocks", "read write", [0]), [race("blocks", "read update", [0])], False),
        (race("blocks", "write write", [0]), [race("blocks", "read write", [0])], False),
        (race("blocks", "read update", [0]), [race("blocks", "read write", [0])], True),
        # Code that takes a warp to run in step excuses no more than that.
        (race("lanes", "read write", [90]), [race("lanes", "read write", [0])], True),
        (race("warps", "read write", [0]), [race("lanes", "read write", [0])], False),
        (race("lanes", "read write", [0]), [], False),
    ],
)
def test_a_race_is_excused_only_by_the_same_race(new, recorded, is_expected):
    assert is_excused(new, recorded, has_same_code=False) is is_expected


def test_the_recorded_code_keeps_its_race_under_another_shape():
    recorded = [race("warps", "read write", range(8))]
    same, other = (race("warps", "read write", range(64), offsets=e) for e in ((16, 0), (0, 32)))
    assert is_excused(same, recorded, has_same_code=True)
    assert not is_excused(other, recorded, has_same_code=True)


@pytest.mark.parametrize("is_unloaded", [False, True])
def test_a_function_that_unloads_its_kernel_cannot_be_watched(monkeypatch, is_unloaded):
    listeners = {}
    monkeypatch.setattr(function_kernels, "listen", listeners.__setitem__)
    kernels = function_kernels.FunctionKernels(0)
    module = function_kernels._ModuleData(module=1)
    launch = function_kernels._LaunchData(module=1, function=2, symbol=b"_Z4flipPi")

    def function():
        listeners[function_kernels._MODULE_LOADED](ctypes.addressof(module))
        listeners[function_kernels._LAUNCH_BEGIN](ctypes.addressof(launch))
        if is_unloaded:
            listeners[function_kernels._MODULE_UNLOADING](ctypes.addressof(module))

    if is_unloaded:
        with pytest.raises(TraceError, match="it unloads its kernel flip;"):
            kernels.launched_by(function)
    else:
        assert [each.kernel.symbol for each in kernels.launched_by(function)] == ["_Z4flipPi"]


KERNELS = {
    "plain": "a[0] = __ldg(a + 1) + a[a[2]];",
    "adding": "for (int i = threadIdx.x; i < a[0]; i += 7) a[i + 1] = i + 3;",
    "strong": "*(volatile int *)a = 1;",
    "narrow": "atomicExch_block(a, 1);",
    "swapping": "a[1] = atomicCAS(a, 0, 1);",
    "fenced": "a[0] = 1; __threadfence(); a[1] = 1;",
    "blockFenced": "a[0] = 1; __threadfence_block(); a[1] = 1;",
    "voting": "a[0] = __ballot_sync(~0u, a[threadIdx.x]);",
    "polling": "__shared__ volatile int f; if (threadIdx.x) while (!f); else f = 1; a[0] = 1;",
    "locking": "__shared__ int f; while (atomicCAS(&f, 0, 1)); a[0]++; atomicExch(&f, 0);",
    "summing": "__shared__ float f; atomicAdd(&f, a[1]); __syncthreads(); a[0] = f;",
    "waiting": "\n#if __CUDA_ARCH__ >= 900\ncudaGridDependencySynchronize();\n#endif\na[0] = 1;",
}


@pytest.mark.parametrize("architecture", [75, 80, 90, 100, 120])
def test_the_traits_of_instructions_are_where_nvcc_puts_them(architecture, tmp_path):
    source, cubin = tmp_path / "kernels.cu", tmp_path / "kernels.cubin"
    source.write_text(
        "".join(f'extern "C" __global__ void {k}(int *a) {{ {v} }}\n' for k, v in KERNELS.items())
    )
    run(tool("nvcc"), "-cubin", f"-arch=sm_{architecture}", source, "-o", cubin)
    code = MachineCode(cubin.read_bytes())
    kernels = {name: Instructions(code.text_of(name), architecture) for name in KERNELS}
    traits = {name: np.bitwise_or.reduce(each.traits) for name, each in kernels.items()}
    for name in "polling", "locking":  # On sm_75, a loop that waits has a vote.
        traits[name] &= ~Trait.COLLECTIVE
    assert {name: each for name, each in traits.items() if each} == {
        "strong": Trait.STRONG,
        "narrow": Trait.STRONG | Trait.BLOCK_SCOPED,
        "swapping": Trait.STRONG | Trait.COMPARE_AND_SWAP,
        "fenced": Trait.DEVICE_FENCE,
        "blockFenced": Trait.BLOCK_FENCE,
        "voting": Trait.COLLECTIVE,
        "locking": Trait.COMPARE_AND_SWAP,
        "summing": Trait.COMPARE_AND_SWAP,
    }
    assert [name for name, e in kernels.items() if e.polls_shared_memory] == ["polling", "locking"]
    waiting = [name for name, each in kernels.items() if each.first_wait is not None]
    assert waiting == (["waiting"] if architecture >= 90 else [])
    assert len(kernels["plain"].access_offsets) == 4
    assert not any(each.has_matrix_products for each in kernels.values())


@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_what_follows_an_access_has_run_as_often_up_to_the_next_branch(architecture, tmp_path):
    source, cubin = tmp_path / "kernel.cu", tmp_path / "kernel.cubin"
    source.write_text(
        """extern "C" __global__ void k(float *a, int n) {
  float x = a[0];
  x = x * x + 3; x = x * x + 5;
#pragma unroll 1
  while (x < n) x = x * x + 7;
  a[1] = x;
}"""
    )
    run(tool("nvcc"), "-cubin", f"-arch=sm_{architecture}", source, "-o", cubin)
    found = Instructions(MachineCode(cubin.read_bytes()).text_of("k"), architecture)
    known = np.zeros(len(found), np.int64)
    known[[each // 16 for each in found.access_offsets]] = 10
    assert (found.least_runs(known)[1], found.has_bulk_copies) == (20, False)


@pytest.mark.parametrize("architecture", [75, 80, 90, 100, 120])
def test_narrow_members_are_found_where_nvcc_loads_them(architecture, tmp_path):
    source, cubin = tmp_path / "kernel.cu", tmp_path / "kernel.cubin"
    source.write_text(
        """struct P { int a; bool f; int b; short s; int c; };
extern "C" __global__ void k(P p, int *y) {
  if (p.f) y[threadIdx.x] = p.a + p.b + p.s * p.c;
}"""
    )
    run(tool("nvcc"), "-cubin", f"-arch=sm_{architecture}", source, "-o", cubin)
    code = MachineCode(cubin.read_bytes())
    found = Instructions(code.text_of("k"), architecture).narrow_constants
    assert [each - code.start_of_parameters("k") for each in found] == [4, 12]


def test_an_access_in_a_librarys_header_gets_the_line_of_its_own_call(tmp_path):
    """The second copy has no row of the user's before it, since the loop is unrolled."""
    source, cubin = tmp_path / "copy.cu", tmp_path / "copy.cubin"
    source.write_text("""#include <cuda_pipeline.h>
    extern "C" __global__ void copy(int *a) {
      __shared__ int tile[32];
      for (int step = 0; step < 2; ++step) {
        __pipeline_memcpy_async(&tile[threadIdx.x], &a[threadIdx.x + 32 * step], 4);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        a[99 + step] = ((volatile int *)tile)[0];
      }
    }""")
    run(tool("nvcc"), "-cubin", "-lineinfo", "-arch=sm_90", source, "-o", cubin)
    words = np.frombuffer(MachineCode(cubin.read_bytes()).text_of("copy"), np.uint16)[::8]
    copies = (16 * np.flatnonzero(words & 0x1FF == 0x1AE)).tolist()
    lines = LineTable(cubin.read_bytes()).lines_at("copy", copies)
    assert [line for _, line in lines.values()] == [5, 5]


@pytest.mark.parametrize("cause", [each for each in Cause if each is not Cause.OUTSIDE])
def test_each_cause_has_its_words(cause):
    access = {"deed": "update", "block": [2, 1], "thread": [7], "instruction": 48, "line": ""}
    data = {"cause": cause, "is_shared": False, "element": "y[3]", "offset": 0, "kernel": ""}
    first, second, third, advice, waiver = lines_of(
        describe(Failure.RACE(Check.RACES, accesses=[access], **data))
    )
    assert "y[3]" in first or cause is Cause.STREAM
    assert second == "thread 7 of block (2, 1) updates it atomically at instruction 0x30"
    assert ("-lineinfo" in third, bool(advice), waiver[-18:]) == (True, True, "--skip-check races")
