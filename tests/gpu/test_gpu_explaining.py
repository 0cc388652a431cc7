"""`mneme explain` on kernels whose faults are known, and the line that it adds to a verdict."""

import json
import re
from pathlib import Path

import pytest

import mneme
from manual import skip_unless_tool_works
from support import GPU_PROGRAMS, MNEME, ROOT, by_name, line_of, record, run, run_mneme, tool

SOURCE = GPU_PROGRAMS / "explained.cu"
COUNT = 4096 * 4096
TRANSPOSING = """__global__ void strided(const float *in, float *out, int side) {
  __shared__ float tile[32][33];
  const int left = blockIdx.x * 32, top = blockIdx.y * 32, x = threadIdx.x;
  for (int y = threadIdx.y; y < 32; y += 8)
    if (top + y < side && left + x < side) tile[y][x] = in[(top + y) * side + left + x];
  __syncthreads();
  for (int y = threadIdx.y; y < 32; y += 8)  // <b>Stores</b>
    if (left + y < side && top + x < side) out[(left + y) * side + top + x] = tile[x][y] + %d;
}"""
TILED = "--grid", "cdiv(side, 32), cdiv(side, 32)", "--block", "32, 8", "--skip-check", "sizes"


@pytest.fixture(autouse=True)
def _in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def program(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "-lineinfo", SOURCE)


@pytest.fixture(scope="module")
def recorded(program, once):
    return once("explained", lambda to: record(to, [program]))


@pytest.fixture(scope="module")
def kernels(recorded):
    return {name.removeprefix("void "): each for name, each in by_name(recorded).items()}


def traffic_of(instance, memory, operation):
    (kernel,) = mneme.explain(instance).recorded.profile.kernels
    return [each for each in kernel.traffic if (each.memory, each.operation) == (memory, operation)]


@pytest.mark.whole_gpu
def test_each_kernels_first_finding_is_its_known_fault(kernels):
    known = {
        "streaming": ("at_floor", "it is at its floor"),
        "strided": ("uncoalesced", "stores take 32 sectors for each request, where 4 would do"),
        "fewBlocks": ("few_blocks", "it runs only 6 blocks on "),
        "conflicting": ("bank_conflicts", "take 32 passes through the banks, where 1 would do"),
        "rereading": ("read_again", "it loads 4.0 GiB, of which only 64.0 KiB is new"),
        "contending": ("contended_atomics", "atomics update one address 1,048,576 times"),
        "idling": ("idle_lanes", "have 1 of a warp's 32 lanes active"),
        "spilling": ("local_memory", "through local memory"),
        "computing": ("arithmetic", f"at least {512 * COUNT // 32 // 10**6},"),
        "cramped": ("occupancy", "limited by the kernel's 46.9 KiB of shared memory"),
    }
    first = {name: mneme.explain(kernels[name]).recorded.findings[0] for name in known}
    assert {name: e.cause for name, e in first.items()} == {n: e[0] for n, e in known.items()}
    assert [e.message for name, e in first.items() if known[name][1] not in e.message] == []
    assert first["strided"].lines == [f"explained.cu:{line_of(SOURCE, 'The strided store')}"]


def test_the_floor_has_the_bytes_that_the_launch_needs(kernels):
    floor = mneme.explain(kernels["rereading"]).recorded.profile.floor
    assert (floor.read, floor.written, floor.is_exact) == (64 * 256 * 4, 4 * COUNT, True)


def test_only_the_first_load_of_a_byte_is_not_counted_as_again(kernels):
    (loads,) = traffic_of(kernels["rereading"], "global", "load")
    assert (loads.size, loads.size - loads.size_again) == (64 * 4 * COUNT, 64 * 256 * 4)
    (loads,) = traffic_of(kernels["staging"], "global", "load")
    assert (loads.size, loads.size_again, loads.transfers) == (4 * COUNT, 0, COUNT // 8)


@pytest.mark.parametrize(
    ("pattern", "passes", "fewest"),
    [
        ("float, 1, 2", 2, 1),
        ("float, 32, 1", 1, 1),
        ("float2, 1, 2", 4, 2),
        ("float2, 2, 1", 1, 1),
        ("float4, 2, 1", 2, 2),
        ("float4, 4, 8", 8, 2),
    ],
)
def test_passes_through_the_banks_are_as_the_hardware_counts_them(kernels, pattern, passes, fewest):
    (loads,) = traffic_of(kernels[f"banked<{pattern}>"], "shared", "load")
    assert (loads.transfers, loads.fewest_transfers) == (512 * passes, 512 * fewest)


@pytest.mark.whole_gpu
def test_a_verdict_says_why_a_candidate_is_slow(recorded):
    words = "-k", "fewBlocks", "--grid", "2", "--skip-check", "sizes", "--format", "table"
    printed = run_mneme("replay", "-rdb", recorded, *words).stdout
    assert re.search(r"times its floor of .*; it runs only 2 blocks on \d+ multiproc", printed)


@pytest.mark.whole_gpu
def test_a_candidate_is_shown_beside_its_original(recorded):
    Path("edit.cu").write_text(TRANSPOSING.replace(" + %d", ""))
    words = "-k", "strided", "--variant", "edit.cu", *TILED, "--html", "page.html"
    printed = run_mneme("explain", "-rdb", recorded, *words, "--format", "table").stdout
    print(printed)
    assert "it is faster, probably since it loses less time to uncoalesced accesses" in printed
    assert f"sectors: from {COUNT + COUNT // 8:,} to {COUNT // 4:,}" in printed
    page = Path("page.html").read_text()
    assert "verified, with sizes waived: the candidate" in page
    assert "// The strided store." in page
    assert "// &lt;b&gt;Stores&lt;/b&gt;" in page


def test_a_wrong_candidate_is_explained_and_gets_no_speed_up(recorded):
    Path("edit.cu").write_text(TRANSPOSING % 1)
    words = "-k", "strided", "--variant", "edit.cu", *TILED
    (found,) = json.loads(run_mneme("explain", "-rdb", recorded, *words, status=1).stdout)
    assert found["result"]["status"] == "failed_verification"
    assert found["candidate"]["profile"]["kernels"][0]["traffic"]
    assert not [each for each in found["changes"] if "faster" in each]


@pytest.mark.whole_gpu
def test_a_sequence_is_explained_kernel_by_kernel(nvcc, architecture, records):
    source = ROOT / "examples" / "fusion" / "app.cu"
    program = nvcc(f"-arch=sm_{architecture}", "-lineinfo", source)
    record(records, [program], "-k", "scale", "--through", "add", "-mr", "1")
    printed = run_mneme("explain", "-rdb", records, "--format", "table").stdout
    print(printed)
    assert len(re.findall(r"\w+, \S+ us alone: ", printed)) == 3
    assert "its 3 launches move " in printed


def test_a_launchers_kernels_are_found(kernels):
    source = """__global__ void doubled(const float *in, float *out) {
      const int at = blockIdx.x * 256 + threadIdx.x;
      out[at] = 2 * in[at];
    }
    void twice(const float *in, float *out, int count, cudaStream_t stream) {
      for (int start = 0; start < count; start += count / 2)
        doubled<<<count / 512, 256, 0, stream>>>(in + start, out + start);
    }"""
    variant = mneme.Variant("two.cu", source=source, kernel="twice")
    found = mneme.explain(kernels["fewBlocks"], variant, skip_checks=["sizes"])
    (kernel,) = found.candidate.profile.kernels
    assert (found.result.error, kernel.launches, kernel.fill.blocks) == ("", 2, COUNT // 2048)
    assert [each.requests for each in kernel.traffic] == [COUNT // 128] * 2


@pytest.mark.whole_gpu
@pytest.mark.parametrize("has_zeros", [False, True])
def test_nsight_compute_profiles_the_variant_alone(features, recorded, has_zeros):
    skip_unless_tool_works("ncu", features, "plain")
    source = TRANSPOSING.replace(" + %d", "")
    Path("edit.cu").write_text(source.replace("side)", "side, int *)", 1) if has_zeros else source)
    ncu = tool("ncu"), "--profile-from-start", "off", "--clock-control", "none"
    words = "-k", "strided", "--variant", "edit.cu", *TILED, "--skip-check", "races"
    words += ("--args", "in,out,side,zeros(4)") if has_zeros else ()
    done = run(*ncu, *MNEME, "replay", "-rdb", recorded, *words)
    assert re.findall(r"\(\d+, \d+, 1\)x\(\d+, \d+, 1\)", done.stdout) == [
        "(128, 128, 1)x(32, 8, 1)"
    ]
