"""`mneme explain` on the host vendor, and its findings for the counts that a GPU would give."""

import json
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

import mneme
from mneme.judge.sources import sources_of
from mneme.model.profile import (
    Fill,
    Floor,
    KernelProfile,
    Limit,
    Memory,
    Operation,
    Profile,
    Traffic,
)
from mneme.model.races import Line
from mneme.records.model import launch_of
from mneme.records.shape import Shape
from mneme.report.explanations import account_of, changes_between, in_one_line
from support import FIXTURES, instances, record, replay, run, run_mneme, tool
from variant_suite import OnHost

MIB = 1 << 20
#: A copy of 64 MiB takes 36 us at this bandwidth.
FLOOR = Floor(64 * MIB, 64 * MIB, True, 4000, 2500, 50 * MIB, None)
FULL = Fill(65536, 132, 8, Limit.THREADS, 1.0, 32, 0)
WARPS = 64 * MIB // 128
EDIT = """KERNEL window(INDEX const int *in, int *out, int n) {
  if (const int i = THREAD; i < n) out[i] = in[(i + 1) %% n] + %s; }"""


def access(operation="load", memory="global", line=7, times=1, transfers=None, **others):
    """Each warp makes it so many `times`, on 128 bytes."""
    requests, fewest = times * WARPS, 4 if memory == "global" else 1
    transfers = transfers or fewest
    kind = Line("/work/edit.cu", line), Memory(memory), Operation(operation)
    counts = requests, 32 * requests, 128 * requests, transfers * requests, fewest * requests
    lines = requests * (transfers if transfers > 4 else 1)
    return replace(Traffic(*kind, *counts, cache_lines=lines, first_size=128 * WARPS), **others)


def kernel(*traffic, fill=FULL, **others):
    shape = Shape((fill.blocks, 1, 1), (256, 1, 1), 0)
    return KernelProfile("_Z4editv", shape, fill, traffic=traffic, **others)


def profile(micros, *kernels, floor=FLOOR):
    return Profile("a GPU", 1000 * micros, floor, kernels, 1.98)


COPY = access(), access("store", line=8)
STRIDED = profile(270, kernel(access(), access("store", line=8, transfers=32)))
CASES = {
    "at_floor": (profile(38, kernel(*COPY)), "it is at its floor"),
    "uncoalesced": (STRIDED, "at edit.cu:8, stores take 32 sectors for each request, where 4 "),
    "few_blocks": (
        profile(900, kernel(*COPY, fill=replace(FULL, blocks=6))),
        "it runs only 6 blocks on 132 multiprocessors",
    ),
    "tail": (
        profile(72, kernel(*COPY, fill=replace(FULL, blocks=133, resident=1))),
        "it runs 133 blocks on 132 multiprocessors",
    ),
    "occupancy": (
        profile(200, kernel(*COPY, fill=Fill(65536, 132, 1, Limit.REGISTERS, 0.125, 255, 0))),
        "its occupancy is 12%, limited by the kernel's 255 registers",
    ),
    "read_again": (
        profile(220, kernel(access(times=100, size_again=99 * 64 * MIB), COPY[1])),
        "it loads 6.2 GiB, of which only 64.0 MiB is new",
    ),
    "bank_conflicts": (
        profile(140, kernel(*COPY, access(memory="shared", line=9, times=2, transfers=32))),
        "at edit.cu:9, shared loads take 32 passes through the banks, where 1 would do",
    ),
    "shared_read_again": (
        profile(140, kernel(*COPY, access("store", "shared"), access(memory="shared", times=60))),
        "it loads 3.8 GiB from shared memory, and stores 64.0 MiB",
    ),
    "contended_atomics": (
        profile(1000, kernel(access(), access("atomic", hottest=WARPS))),
        "atomics update one address 524,288 times",
    ),
    "idle_lanes": (
        profile(400, kernel(access(times=32, lanes=32 * WARPS))),
        "loads have 1 of a warp's 32 lanes active",
    ),
    "local_memory": (
        profile(1100, kernel(*COPY, access("store", "local", times=64))),
        "spills or local arrays move 4.0 GiB",
    ),
    "arithmetic": (
        profile(1000, kernel(*COPY, instructions=10**9, arithmetic=9 * 10**8)),
        "at least 900,000,000 floating-point instructions",
    ),
    "separate_kernels": (
        profile(110, *[kernel(*COPY, time=37_000)] * 3),
        "its 3 launches move 384.0 MiB, and one kernel would move 128.0 MiB",
    ),
    "unexplained": (profile(400, kernel(*COPY)), "so its warps may be waiting"),
}


@pytest.mark.parametrize("cause", CASES)
def test_the_first_finding_is_the_costliest_cause(cause):
    given, words = CASES[cause]
    first = account_of(given, {}).findings[0]
    assert (first.cause, words in first.message) == (cause, True), first
    assert first.advice
    assert first.estimated_cost <= given.time - FLOOR.time + 1


def test_there_are_at_most_five_findings_in_the_order_of_their_costs():
    every = [each for given, _ in CASES.values() for each in given.kernels[0].traffic]
    costs = [e.estimated_cost for e in account_of(profile(1000, kernel(*every)), {}).findings]
    assert costs == sorted(costs, reverse=True)
    assert len(costs) == 5


def test_few_warps_are_not_blamed_where_tensor_cores_may_take_the_time():
    given = CASES["occupancy"][0]
    library = replace(given, kernels=(replace(given.kernels[0], has_matrix_products=True),))
    assert [each.cause for each in account_of(library, {}).findings] == ["unexplained"]


def test_a_floor_that_may_be_too_high_is_never_said_to_be_reached():
    line = in_one_line(profile(38, kernel(*COPY), floor=replace(FLOOR, is_exact=False)))
    assert line == "it takes at least 1.1 times its floor of 36.05 us"


@pytest.mark.parametrize(("is_warm", "floor"), [(True, "20.00 us"), (False, "36.05 us")])
def test_the_cache_lowers_the_floor_only_where_it_is_warm(is_warm, floor):
    cached = replace(FLOOR, cached_time=20_000, is_warm=is_warm)
    against, cache, *_ = account_of(profile(38, kernel(*COPY), floor=cached), {}).summary
    assert f"its floor of {floor}" in against
    assert re.search("take 36.05 us .* falls to 20.00 us", cache)


def test_a_change_is_named_only_if_it_can_account_for_the_time():
    copy, waiting = CASES["at_floor"][0], CASES["unexplained"][0]
    assert changes_between(copy, STRIDED, "slower") == [
        "it is slower, probably since it loses more time to uncoalesced accesses",
        "sectors: from 4,194,304 to 18,874,368",
    ]
    assert "less time to uncoalesced" in changes_between(STRIDED, copy, "faster")[0]
    assert changes_between(copy, waiting, "slower") == [
        "it is slower, for no reason that these counts show"
    ]


def test_the_page_has_the_counts_beside_the_source_and_text_stays_text(tmp_path):
    hostile = '<script>alert("&")</script>'
    source = {"/work/edit.cu": [f"line {number} {hostile}" for number in range(1, 40)]}
    found = mneme.Explanation(hostile, "1", account_of(STRIDED, source))
    mneme.write_explanations([found], tmp_path / "page.html")
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag = lambda name, _: tags.add(name)
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page.html").read_text())
    assert ("svg" in tags, "script" in tags) == (True, False)
    at = texts.index(f"line 8 {hostile}")
    assert texts[at + 1 : at + 6] == ["1", "global store", "524,288", "32.0", "32.0 for 4.0"]
    assert json.loads(json.dumps(found.to_json()))["recorded"]["findings"][0]["lines"] == [
        "edit.cu:8"
    ]


def test_a_source_is_shown_only_while_it_is_the_one_that_was_compiled(tmp_path):
    (source := tmp_path / "k.cu").write_text('extern "C" __global__ void k(int *a) { *a = 1; }\n')
    run(tool("nvcc"), "-cubin", "-lineinfo", source, "-o", tmp_path / "k.cubin")
    instance = instances(FIXTURES / "cuda")[0]
    launch = replace(launch_of(instance), code=tmp_path / "k.cubin", kernel_name="k")
    given = profile(1, kernel(replace(access(), line=Line(str(source), 1))))
    assert [*sources_of(given, instance.kernel, launch, None)] == [str(source)]
    source.write_text("the password\n")
    assert sources_of(given, instance.kernel, launch, None) == {}


class TestOnHost(OnHost):
    @pytest.fixture
    def recorded(self, build, once, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        return once("explained", lambda to: record(to, [build("served.cu")], "-mr", "2"))

    def test_each_kernels_longest_instance_gets_its_floor(self, recorded):
        found = json.loads(run_mneme("explain", "-rdb", recorded).stdout)
        longest = [
            max(e.instances, key=lambda i: i.program_time) for e in mneme.open_records(recorded)
        ]
        assert [each["record_id"] for each in found] == [each.id for each in longest]
        floor = found[1]["recorded"]["profile"]["floor"]
        assert (floor["read"], floor["written"]) == (16384, 16384)
        assert "only those of a GPU's kernels" in found[1]["recorded"]["summary"][-1]

    def test_a_candidate_is_judged_before_it_is_called_faster(self, recorded, saved):
        words = "explain", "-rdb", recorded, "-k", r"window\(", "--format", "table", "--variant"
        right = run_mneme(*words, saved(EDIT % "in[i]"), "--html", "new/page.html").stdout
        assert re.match(r"(?s)verified: .*it is faster.*the recorded kernel.*the candidate", right)
        assert "verified: the candidate, where " in Path("new/page.html").read_text()
        wrong = run_mneme(*words, saved(EDIT % "1"), status=1).stdout
        assert (wrong[:12], "faster" in wrong.replace("make that faster", "")) == (
            "NOT VERIFIED",
            False,
        )
        assert "undeclared" in run_mneme(*words, saved(EDIT % "undeclared"), status=2).stderr

    def test_only_a_verified_candidate_has_the_line(self, recorded, saved):
        words = recorded, "-k", r"window\(", "-it", "1"
        assert replay(*words)[0]["explanation"] == ""
        assert replay(*words, "--variant", saved(EDIT % "1"), status=1)[0]["explanation"] == ""
        line = replay(*words, "--variant", saved(EDIT % "in[i]"))[0]["explanation"]
        assert re.fullmatch(r"it takes at least [\d.,]+ times its floor of [\d.]+ us", line)

    def test_bad_input_is_named_and_no_source_is_overwritten(self, recorded, saved):
        edit = saved(EDIT % "in[i]")
        words = "explain", "-rdb", recorded, "--variant", edit
        assert "choose the variant's with -k" in run_mneme(*words, status=2).stderr
        assert "ends in .html" in run_mneme(*words, "--html", edit, status=2).stderr
        assert "KERNEL window" in edit.read_text()
        damaged = shutil.copytree(recorded, "damaged", ignore=shutil.ignore_patterns("*.lock"))
        (path := mneme.open_records(damaged)[0].path).write_text("{")
        assert path.name in run_mneme("explain", "-rdb", damaged, status=2).stderr
