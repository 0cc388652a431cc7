"""One worker and one context for many records."""

import pytest

import mneme
from many_records_suite import ManyRecordsSuite, pointer_of
from support import by_name, record_case


@pytest.fixture(scope="session")
def sequence_program(nvcc, architecture):
    return nvcc(f"-arch=sm_{architecture}", "sequence.cu", "-lcuda")


class TestOnGpu(ManyRecordsSuite):
    def test_a_page_that_stays_mapped_keeps_nothing_of_the_last_record(self, sequence):
        out, hidden = (pointer_of(sequence["produceNear"], at) for at in (0, 1))
        assert out >> 21 == hidden >> 21
        statuses = self.statuses(sequence, "produceNear readNear produceNear", workers=1)
        assert statuses == ["verified", "failed_verification", "verified"]

    def test_pinned_and_device_memory_follow_each_other(self, sequence):
        names = "incrementPinned increment incrementPinned incrementPinned"
        assert self.statuses(sequence, names, workers=1) == ["verified"] * 4

    def test_a_kernel_that_leaks_the_heap_spares_the_next(self, nvcc, architecture, records):
        program = nvcc(f"-arch=sm_{architecture}", "-DWITH_HEAP", "sequence.cu", "-lcuda")
        record_case(records, program, "heap")
        assert self.statuses(by_name(records), "leak borrow", workers=1) == ["verified"] * 2

    def test_a_variant_is_judged_on_each_record_with_its_own_module(self, sequence):
        source = """__device__ int calls;
            __global__ void increment(int *out) { *out += ++calls < LIMIT ? 1 : 2; }"""
        for limit, verified in ((20, True), (5, False)):
            variant = mneme.Variant("edited.cu", source=source, defines={"LIMIT": limit})
            replays = mneme.replay_records(
                [sequence["increment"]] * 3, variant, workers=1, skip_checks="races"
            )
            assert [each.result.verified for each in replays] == [verified] * 3
