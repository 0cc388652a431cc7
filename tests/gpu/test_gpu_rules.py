"""Arguments, tolerances and explanations, on a GPU."""

import json
import re
import sys

import pytest

import mneme
from advice_suite import AdviceSuite
from privacy_suite import PrivacySuite
from rule_suite import COUNT, PROGRAMS, RuleSuite, keywords, outline, recorded
from support import GPU_PROGRAMS, build_flags, instances, needs, record, replay, run, tool
from variant_suite import OnGpu


@pytest.fixture(scope="session")
def build_rules(nvcc, architecture):
    levels = {"none": "-O2", "lines": "-lineinfo", "full": "-G"}
    return lambda debug: nvcc(f"-arch=sm_{architecture}", levels[debug], PROGRAMS / "rules.cu")


class TestOnGpu(OnGpu, RuleSuite):
    NAMES_FROM = "lines"

    @pytest.mark.parametrize(
        ("kernel", "place", "field"),
        [("scatterAdd", "table", "Rtol"), ("compact", "kept", "Unordered")],
    )
    def test_a_nondeterministic_kernel_gets_one_rule_that_serves_another_recording(
        self, first, build_rules, records, tmp_path, kernel, place, field
    ):
        (result,) = replay(first[kernel].kernel.path, "-it", "100", status=1)
        found = result["nondeterminism"]
        assert found["explains_mismatch"]
        assert (list(found["policy"]["Arguments"]), found["policy"]["Addresses"]) == ([place], {})
        assert found["policy"]["Arguments"][place][field]
        policy = tmp_path / "policy.json"
        policy.write_text(json.dumps(found["policy"]))
        again = recorded(records, build_rules("lines"))[kernel]
        assert again.replay(compare_policy=policy, iterations=20).error == ""
        assert again.replay(**keywords(result["mismatch"]["options"])).error == ""
        assert self.judge(again, 2, compare_policy=policy)[0].status == "failed_verification"


def test_cudas_fp8_types_are_deduced_by_annotate(tmp_path):
    source = tmp_path / "deduce.cu"
    source.write_text("""#include <cuda_fp8.h>
        #include "mneme/MnemeAnnotation.hpp"
        static_assert(mneme::detail::deduceDType<__nv_fp8_e4m3>() == mneme::BuiltinDType::F8E4M3);
        static_assert(mneme::detail::deduceDType<__nv_fp8_e5m2>() == mneme::BuiltinDType::F8E5M2);
    """)
    run(tool("nvcc"), "-std=c++20", *build_flags()[0], "-c", source, "-o", tmp_path / "deduce.o")


@needs("triton")
def test_a_triton_kernel_has_its_names_and_types(records):
    command = [sys.executable, GPU_PROGRAMS / "frameworks.py", "triton_add"]
    record(records, command, env={"MNEME_RR_KERNELS": "^double$"})
    (instance,) = instances(records)
    assert outline(instance.arguments)[:2] == [("x", "f32*"), ("n", "i32")]
    assert set(instance.after("x")[:100_000]) == {2}


LAYER_NORM = f"""
import mneme, torch
x = torch.randn({COUNT // 128}, 1024, device="cuda", dtype=torch.bfloat16)
small = x.to(torch.float8_e4m3fn)
mneme.annotate(small, tag="small")
mneme.annotate(x, tag="x")
with mneme.record_scope():
    small.to(torch.float32)
    torch.nn.functional.layer_norm(x, (1024,))
"""


@needs("torch")
def test_pytorch_has_bf16_and_fp8(records):
    record(records, [sys.executable, "-c", LAYER_NORM], "--filter-mode", "scoped")
    (norm,) = [e for e in instances(records) if re.search("layer_norm", e.kernel.demangled_name)]
    written = [each.array for each in norm.arguments if each.array and each.array.written]
    assert sorted(each.dtype for each in written) == ["bf16", "f32", "f32"]
    assert norm.replay(rtol=1.6e-2, atol=1e-5).error == ""
    (cast,) = [each for each in instances(records) if each.kernel.name != norm.kernel.name]
    small, x = cast.prologue.buffer("small"), norm.prologue.buffer("x")
    assert (small.metadata.builtin, x.metadata.builtin) == (mneme.DType.F8E4M3, mneme.DType.BF16)
    assert small.array() == pytest.approx(x.array(), rel=0.07, abs=0.002)


class TestAdviceOnGpu(OnGpu, AdviceSuite):
    pass


class TestPrivacyOnGpu(OnGpu, PrivacySuite):
    pass
