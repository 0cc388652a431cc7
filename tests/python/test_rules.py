"""Arguments, tolerances and explanations, on the host vendor."""

import functools

import pytest

from advice_suite import AdviceSuite
from rule_suite import PROGRAMS, RuleSuite, recorded
from support import build_for_host, editing, instances
from variant_suite import OnHost


@pytest.fixture(scope="session")
def build_rules(tmp_path_factory):
    @functools.cache
    def build(debug):
        level = {"none": "-g0", "lines": "-g1", "full": "-g"}[debug]
        return build_for_host(PROGRAMS / "rules.cu", tmp_path_factory.mktemp("rules"), level)

    return build


class TestOnHost(OnHost, RuleSuite):
    #: A macro hides one parameter from the source's declaration, so for an `extern "C"` kernel
    #: only DWARF has the names.
    NAMES_FROM = "full"

    def test_halves_that_are_declared_as_float4_are_judged_as_halves(self, build_rules, records):
        path = recorded(records, build_rules("full"))["untypedHalves"].kernel.path
        with editing(path) as (kernel, _):
            vector = {"Spelling": "float4", "Size": 16, "DType": "f32"}
            out = kernel["Signature"]["Parameters"][1]
            out["Type"] = {"Spelling": "float4*", "Size": 8, "Pointee": vector}
        # The wrong edit changes only the elements that would be the low bits of an f32.
        right, wrong = self.judge(instances(path)[0], 1, 2, rtol=1.6e-2)
        assert right.error == ""
        assert (wrong.status, wrong.mismatch.arrays[0].dtype) == ("failed_verification", "bf16")


class TestAdviceOnHost(OnHost, AdviceSuite):
    pass
