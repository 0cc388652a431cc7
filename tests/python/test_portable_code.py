"""Which PTX a record is built from, and the edits of IR and of pipelines as text."""

import json
import shlex
from contextlib import closing
from types import SimpleNamespace

import pytest

import mneme
from mneme.binary.elf import MachineCode
from mneme.building.builder import Builder, Pipeline
from mneme.building.llvm import ir_text
from mneme.building.ptx import Rewrite, best_for
from mneme.devices.cuda import device as cuda_device
from mneme.judge.bisection import bisected
from mneme.judge.rebuilding import rebuilds
from mneme.judge.verdict import concluded, result_without_trial
from mneme.model.finding import Failure
from mneme.model.pipeline import other_orders, prefixes, without_fixpoint_check
from mneme.model.request import Request
from mneme.planning.planner import Planner
from mneme.planning.scalars import scalars_of
from mneme.records.model import launch_of
from mneme.rules.policy import ComparePolicy
from mneme.tune.advice import Terms, advice
from mneme.tune.choices import Keep
from mneme.tune.results import Outcome
from mneme.tune.space import make_space
from support import FIXTURES, copy_fixture, editing, only_kernel, run, tool


def with_only_a_cubin(records, *flags):
    path = only_kernel(copy_fixture("cuda", records)).modules[0]
    run(tool("nvcc"), "-cubin", *flags, FIXTURES / "program.cu", "-o", path)
    with editing(only_kernel(records).path) as (kernel, _):
        del kernel["PTX"]
    return only_kernel(records)


def test_line_tables_give_the_ptx_of_the_code_that_ran_also_for_an_older_gpu(records):
    kernel = with_only_a_cubin(records, "-arch=sm_90a", "-lineinfo")
    assert (kernel.ptx, kernel.has_ptx, kernel.has_ir) == (None, True, False)
    with closing(Builder()) as builder:
        candidates = Planner(launch_of(kernel.instances[0]), ComparePolicy(), builder)
        plan = candidates.plan(Request(config=mneme.Config(opt_level=3)), "sm_90")
        again, ((form, older),) = plan.schedule.step.code.path, rebuilds(candidates, "sm_75")
    recorded, same, other = (
        MachineCode(path.read_bytes()).instructions(kernel.name)
        for path in (kernel.modules[0], again, older)
    )
    assert recorded == same != other != b""
    assert form == "PTX"


def test_a_search_of_blocks_alone_is_resumed_as_that_although_ptx_is_now_found(records, tmp_path):
    kernel = with_only_a_cubin(records, "-arch=sm_90", "-lineinfo")
    stored = mneme.Search(kernel, vary="block").settings()
    (tmp_path / "config.json").write_text(json.dumps(stored))
    resumed = mneme.Search(kernel, results_dir=tmp_path, resume=True).settings()
    assert resumed["fingerprint"] == stored["fingerprint"]
    assert "limit" in mneme.Search(kernel, vary="registers").settings()["space"]


@pytest.mark.parametrize(
    ("targets", "gpu", "chosen"),
    [
        ("80 90a", "90", "1 90a"),
        ("90 90", "90", "0 90"),
        ("80 90a", "100", "0 80"),
        ("90 100f", "103", "1 100f"),
        ("90 100f", "120", "0 90"),
        ("90a 90", "86", "1 86"),
    ],
)
def test_the_nearest_ptx_is_chosen(targets, gpu, chosen):
    texts = [f"// {at}\n.target sm_{each}\n".encode() for at, each in enumerate(targets.split())]
    number, target = chosen.split()
    assert best_for(texts, f"sm_{gpu}") == f"// {number}\n.target sm_{target}\n".encode()


def test_a_worker_prefers_the_recorded_architecture_to_any_other(monkeypatch):
    monkeypatch.setattr(cuda_device, "device_count", lambda: 3)
    monkeypatch.setattr(cuda_device, "architecture_of", ["sm_86", "sm_90", "sm_86"].__getitem__)
    found = [cuda_device.suitable_devices(a, 0, takes_any=True) for a in ("sm_90", "sm_80", "")]
    assert found == [[1], [0, 2], [0, 2]]


def test_only_scalars_become_constants_and_inline_assembly_stays():
    head = (
        "define ptx_kernel void @k(i1 zeroext %p, ptr byval({ i8, i8 }) %1, half %2, "
        "void (i32, i32)* %3, i32 %p.x, ptr %5)LIMIT {\n"
    )
    body = '  call void asm "%p"(i1 %p, ptr %1, half %2, ptr %3, i32 %p.x, ptr %5, i8 %20)\n}\n'
    values = [b"\1", bytes(2), b"\0\xc0", bytes(8), b"\xfe\xff\xff\xff", bytes(8)]
    rewrite = Rewrite(max_registers=32, constants=dict(enumerate(values)))
    assert ir_text.rewritten(head.replace("LIMIT", "") + body, "k", rewrite) == (
        head.replace("LIMIT", ' "nvvm.maxnreg"="32"')
        + '  call void asm "%p"(i1 true, ptr %1, half bitcast (i16 -16384 to half), ptr %3, '
        "i32 -2, ptr null, i8 %20)\n}\n"
    )


@pytest.mark.parametrize(
    ("kinds", "culprit"),
    [
        ("right rounding right wrong", "third"),
        ("right right rounding rounding", "second"),
        ("wrong wrong wrong wrong", None),
    ],
)
def test_bisection_counts_rounding_only_if_that_is_the_failure(kinds, culprit):
    """`kinds` are the results after no pass, after one, and so on."""
    names = enumerate(["first", "second", "third"], 1)
    log = "".join(f"BISECT: running pass ({at}) {name} on k\n" for at, name in names)

    def attempt(pipeline):
        count = 0 if pipeline.passes == "verify" else pipeline.limit
        kind = kinds.split()[-1 if count is None else count]
        if kind == "right":
            return concluded(mneme.ReplayResult(compile_log=log))
        result = result_without_trial(Failure.STRAY_READ(), log)
        result.mismatch = SimpleNamespace(is_rounding=kind == "rounding")
        return result

    found = bisected(attempt(Pipeline()), Pipeline(), attempt)
    assert found.first_bad_pass == culprit
    assert ("no pass is to blame" in found.notes[0]) == (culprit is None)


def test_the_advised_command_of_opt_is_quoted(tmp_path):
    (plugin := tmp_path / "my $passes.so").touch()
    instance = only_kernel(FIXTURES / "cuda").instances[0]
    launch, start = launch_of(instance), mneme.Config(passes="default<Os>", pass_plugins=[plugin])
    space = make_space(launch.shape, None, [], Keep.THREADS, [], {}, start=start)
    result = {"speedup": None, "checks": {}, "warnings": []}
    winner = Outcome(0, mneme.Status.VERIFIED, {}, {}, result, 2.0)
    line = advice(winner, space, Terms(instance.arguments, scalars_of(launch)), [])[0]
    assert shlex.split(line.removesuffix("."))[-3:] == [
        "opt",
        f"-load-pass-plugin={plugin}",
        "-passes=default<Os>",
    ]


def test_pipelines_are_cut_and_reordered_between_their_passes():
    assert list(prefixes("a,f(b<x;y>,l(c)),d")) == [
        ("a", "a"),
        ("b<x;y>", "a,f(b<x;y>)"),
        ("c", "a,f(b<x;y>,l(c))"),
        ("d", "a,f(b<x;y>,l(c)),d"),
    ]
    assert other_orders("function(a,l(b,c))", 9) == ["function(l(b,c),a)"]
    assert other_orders("a,a,b", 9) == ["module(a,b,a)", "module(b,a,a)"]
    assert without_fixpoint_check("aggressive-instcombine,f(instcombine),instcombine<x>") == (
        "aggressive-instcombine,f(instcombine<no-verify-fixpoint>),instcombine<x>"
    )
