"""The check `races` on a GPU."""

from pathlib import Path

import pytest

import mneme
from race_edits import EDITS, PREAMBLE
from race_suite import RaceSuite
from support import MNEME, lines_of, needs, run, tool
from variant_suite import OnGpu

TRITON = """import triton, triton.language as tl
@triton.jit
def total(x, sum, BUG: tl.constexpr):
    own = tl.sum(tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 256)) & 255)
    if BUG:
        tl.store(sum, tl.load(sum) + own)
    else:
        tl.atomic_add(sum, own)
"""
FUNCTIONS = """import cupy
KERNELS = cupy.RawModule(options=("-lineinfo",), name_expressions=["flip<0>", "flip<1>"], code='''
template <int BUG> __global__ void flip(const int *x, int *y) {
  __shared__ int tile[256];
  const int at = blockIdx.x * 256 + threadIdx.x;
  tile[threadIdx.x] = x[at ^ 224];
  if (!BUG) __syncwarp();
  y[at] = tile[threadIdx.x ^ 31];
}''')
SIDE = cupy.cuda.Stream(non_blocking=True)

def flip(x, y, BUG=0):
    x, y = cupy.from_dlpack(x), cupy.from_dlpack(y)
    for _ in range(2):
        KERNELS.get_function(f"flip<{BUG}>")((64,), (256,), (x, y))

MANY = cupy.RawModule(name_expressions=[f"part<{n}>" for n in range(20)], code='''
template <int N> __global__ void part(const int *x, int *y, int racy) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  y[at] = x[at ^ 255];
  if (racy && at == 0) int unused = ((volatile int *)y)[999];
}''')

def many(x, y, RACY):
    x, y = cupy.from_dlpack(x), cupy.from_dlpack(y)
    for at, (n, block) in enumerate([*((n, 256) for n in range(20)), (0, 128)]):
        racy = cupy.int32(at == RACY)
        MANY.get_function(f"part<{n}>")((64 * 256 // block,), (block,), (x, y, racy))

def in_graph(x, y):
    x, y, kernel = cupy.from_dlpack(x), cupy.from_dlpack(y), KERNELS.get_function("flip<0>")
    with SIDE:
        SIDE.begin_capture()
        kernel((64,), (256,), (x, y))
        graph = SIDE.end_capture()
    graph.launch(cupy.cuda.Stream.null)
    cupy.cuda.Stream.null.synchronize()

def aside(x, y, WAITS, JOINS):
    x, y, caller = cupy.from_dlpack(x), cupy.from_dlpack(y), cupy.cuda.Stream.null
    if WAITS:
        SIDE.wait_event(caller.record())
    with SIDE:
        KERNELS.get_function("flip<0>")((64,), (256,), (x, y))
    if JOINS:
        caller.wait_event(SIDE.record())
"""


def race_in(result):
    (found,) = (each.data for each in result.findings if "accesses" in each.data)
    return found


class TestOnGpu(OnGpu, RaceSuite):
    @pytest.fixture(autouse=True)
    def own_directory(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    # Tests of one kernel share a worker, since starting one takes longer than most of them.
    @pytest.mark.parametrize("kernel", sorted({each.kernel for each in EDITS.values()}))
    def test_right_edits_pass_and_their_racy_twins_are_named(self, racing, architecture, kernel):
        rules = {"ignore": "scratch"} if kernel in ("prefix", "across") else {}
        edits = {
            name: each
            for name, each in EDITS.items()
            if each.kernel == kernel and each.architecture <= architecture
        }
        found, wanted = {}, {}
        with mneme.Replayer(racing[kernel], **rules) as replayer:
            for name, each in edits.items():
                right, wrong = (
                    self.edit(kernel, PREAMBLE + each.body, each.head, BUG=bug) for bug in (0, 1)
                )
                result = replayer.run(right, iterations=1)
                found[name] = result.error + result.compile_log * result.failed
                wanted[name] = ""
                if each.cause is None:
                    continue
                result, key = replayer.run(wrong, iterations=1), f"{name}, with the bug"
                found[key], wanted[key] = result.error or "verified", result.error or "refused"
                if each.cause and result.checks["races"] == "failed":
                    race = race_in(result)
                    found[key] = race["cause"], {each["line"] for each in race["accesses"]}
                if each.cause:
                    wanted[key] = each.cause, {f"edit.cu:{line}" for line in each.lines}
        differing = {name: each for name, each in found.items() if each != wanted[name]}
        assert not differing, str(differing)

    def test_a_race_names_the_element_the_threads_and_the_lines(self, racing):
        body = "y[THREAD] = x[THREAD ^ 255];\nif (THREAD == 300) y[7] = *(volatile int *)&y[7];"
        (result,) = self.judge(racing["mirror"], self.edit("mirror", body))
        lines = lines_of(result.error)
        first = lines.index("a race on y[7], between two blocks")
        assert "thread 7 of block 0 writes it at edit.cu:1" in lines[first + 1 : first + 3]
        assert "thread 44 of block 1 reads it at edit.cu:2" in lines[first + 1 : first + 3]

    def test_a_race_that_needs_a_smaller_size_is_found(self, racing):
        body = """if (THREAD < n) y[THREAD] = x[THREAD] + 1;
        if (n != 1001 && THREAD == 0) [[maybe_unused]] int last = ((volatile int *)y)[n - 1];"""
        (result,) = self.judge(racing["increment"], self.edit("increment", body))
        assert result.error.startswith("when n = 1000, a race on y[999], between two blocks")

    def test_a_race_of_the_recorded_kernel_does_not_excuse_another(self, racing):
        body = """__shared__ volatile int tile[257];
        tile[T] = x[THREAD];
        if (T == 0) tile[256] = 1;
        [[maybe_unused]] const int unused = tile[256];
        __syncthreads();
        y[THREAD] = tile[T ^ 255];
        if (BUG) tile[T] = x[THREAD];"""
        edits = (self.edit("careless", PREAMBLE + body, BUG=bug) for bug in (0, 1))
        right, wrong = self.judge(racing["careless"], *edits)
        assert right.checks["races"].endswith("conflicts that the recorded kernel has too")
        assert {each["line"] for each in race_in(wrong)["accesses"]} == {"edit.cu:6", "edit.cu:7"}

    def test_a_race_on_one_element_of_a_large_launch_is_found(self, racing):
        body = """y[THREAD] = THREAD;
        if (THREAD == 1500000) [[maybe_unused]] int v = ((volatile int *)y)[THREAD + BUG * 999];"""
        right, wrong = self.judge(racing["wide"], *(self.edit("wide", body, BUG=e) for e in (0, 1)))
        assert right.checks["races"] == "passed, but for what its sample leaves out"
        assert race_in(wrong)["element"] == "y[1500999]"

    def test_what_is_fixed_may_be_read_before_the_producer_ends(self, racing, architecture):
        if architecture < 90:
            pytest.skip("dependent launches need Hopper")
        body = """const int weight = *(const volatile int *)&weights[THREAD];
        if (WAITS) cudaGridDependencySynchronize();
        y[THREAD] = x[THREAD] ^ weight;"""
        edits = (self.edit("consume", body, WAITS=waits) for waits in (1, 0))
        right, wrong = self.judge(racing["consume"], *edits, assume="fixed(weights)")
        assert (right.error, race_in(wrong)["cause"]) == ("", "early")

    @needs("triton")
    def test_a_triton_kernel_is_checked(self, racing):
        Path("edit.py").write_text(TRITON)
        with mneme.Replayer(racing["total"]) as replayer:
            right, wrong = (
                replayer.run(mneme.Variant("edit.py:total", defines={"BUG": bug}), iterations=1)
                for bug in (0, 1)
            )
        assert (right.error, race_in(wrong)["element"]) == ("", "sum[0]")
        assert {each["line"] for each in race_in(wrong)["accesses"]} == {"edit.py:6"}

    @needs("cupy")
    def test_a_functions_kernels_and_streams_are_checked(self, racing):
        Path("edit.py").write_text(FUNCTIONS)
        variants = [mneme.Variant("edit.py:flip", defines={"BUG": bug}) for bug in (0, 1)]
        variants += [
            mneme.Variant("edit.py:aside", defines={"WAITS": waits, "JOINS": joins})
            for waits, joins in ((1, 1), (1, 0), (0, 1))
        ]
        right, racy, joined, unjoined, eager = self.judge(racing["mirror"], *variants)
        assert (right.error, joined.error) == ("", "")
        assert (race_in(racy)["cause"], race_in(racy)["kernel"]) == ("lanes", "flip<1>")
        assert "the caller's stream does not wait for its work" in unjoined.error
        assert "when the caller's stream is still at work on the inputs" in eager.error

    @needs("cupy")
    def test_each_kernel_of_a_function_is_checked_in_each_shape(self, racing):
        Path("edit.py").write_text(FUNCTIONS)
        variants = (mneme.Variant("edit.py:many", defines={"RACY": at}) for at in (-1, 19, 20))
        right, late, reshaped = self.judge(racing["mirror"], *variants)
        assert right.error == ""
        assert (race_in(late)["kernel"], race_in(reshaped)["kernel"]) == ("part<19>", "part<0>")

    @needs("cupy")
    def test_a_function_whose_kernels_cannot_be_watched_is_inconclusive(self, racing):
        Path("edit.py").write_text(FUNCTIONS)
        with mneme.Replayer(racing["mirror"]) as replayer:
            result, waived = (
                replayer.run("edit.py:in_graph", iterations=1, skip_checks=each)
                for each in ((), "races")
            )
        assert (result.status, waived.error) == ("inconclusive", "")
        assert "it launches a graph; launch its kernels one by one" in result.error

    def test_a_candidate_is_inconclusive_where_nothing_can_be_traced(self, racing):
        """compute-sanitizer takes the Sanitizer API for itself."""
        command = "replay", "-rdb", racing["total"].kernel.path, "--block", "128", "--grid", "128"
        tool_command = tool("compute-sanitizer"), "--target-processes", "all"
        done = run(*tool_command, *MNEME, *command, "-it", "1", "--format", "table", status=None)
        assert "NOT VERIFIED, inconclusive: total" in done.stdout
        assert "it cannot be checked for races: the Sanitizer API " in done.stdout
