import ctypes

import numpy as np
import pytest

import mneme
from mneme import _core
from mneme.snapshots.metadata import metadata_from_native
from support import instances, only_kernel, record, replay, run_mneme


def test_spec_annotations_are_stored_and_each_launch_keeps_those_that_it_saw(app, records):
    record(records, [app, "spec_annotations"])
    assert [each.epilogue.buffers[0].metadata for each in instances(records)] == [
        mneme.Metadata("f64", 1e-6, "relative", "linf", "my_buffer"),
        mneme.Metadata("f64", 1e-3, "absolute", "l2", "output_vector"),
    ]
    assert [each.prologue.buffers[0].metadata.tag for each in instances(records)] == [
        "my_buffer",
        "output_vector",
    ]


class TestForms:
    @pytest.fixture(scope="class")
    @classmethod
    def forms(cls, app, tmp_path_factory):
        records = tmp_path_factory.mktemp("records")
        done = record(records, [app, "annotation_forms"], "--capture-mode", "full")
        return instances(records)[0], done.stderr

    def test_spec_the_typed_overload_deduces_the_type(self, forms):
        types = [forms[0].epilogue.buffer(f"type{n}").metadata.builtin for n in range(10)]
        assert types == ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64"]

    def test_an_explicit_type_stands_where_none_can_be_deduced(self, forms):
        tags = ("type10", "type11", "untyped")
        types = [forms[0].epilogue.buffer(tag).metadata.builtin for tag in tags]
        assert types == ["f16", "f16", "bf16"]

    def test_parts_of_one_allocation_are_adjacent_buffers_that_replay(self, forms):
        epilogue = forms[0].epilogue
        pool = int.from_bytes(epilogue.args[0], "little")
        parts = [epilogue.buffer(pool + 512 * n) for n in range(4)]
        assert [(part.size, part.metadata.tag) for part in parts] == [
            (512, None),
            (512, "part"),
            (512, None),
            (512, "rest"),
        ]
        assert forms[0].replay().verified

    def test_freeing_drops_the_annotation(self, forms):
        assert "freed" not in [buffer.metadata.tag for buffer in forms[0].epilogue.buffers]

    def test_an_unknown_pointer_gets_a_warning(self, forms):
        assert "(unknown): it lies in no allocation" in forms[1]


def test_bad_thresholds_throw(app, records):
    assert record(records, [app, "bad_arguments"]).stdout == "bad_arguments ok\n"


@pytest.mark.parametrize(
    ("threshold", "does", "status"),
    [
        pytest.param([], "drift", 1, id="spec: by default verification is exact"),
        pytest.param(["0.01"], "drift", 0, id="spec: replay uses the recorded tolerance"),
        pytest.param(["0.0001"], "drift", 1, id="an error above the tolerance fails"),
        pytest.param(["100"], "miscount", 1, id="other buffers stay exact"),
    ],
)
def test_tolerances(app, records, threshold, does, status):
    record(records, [app, "moody", *threshold])
    (result,) = replay(records, env={"KERNEL_DOES": does}, status=status)
    assert result["executed"]
    assert result["verified"] == (status == 0)


def test_a_passing_replay_reports_its_largest_error(app, records):
    record(records, [app, "moody", "0.01"])
    (result,) = replay(records, env={"KERNEL_DOES": "drift late"})
    (tagged,) = [buffer for buffer in result["buffers"] if buffer["tag"] == "x"]
    assert tagged["error"] == pytest.approx(0.001, rel=1e-3)
    assert (tagged["bad_count"], tagged["worst"]["offset"]) == (0, 12)


def test_a_compare_policy_changes_the_verdict_of_a_replay(app, records, tmp_path, monkeypatch):
    record(records, [app, "moody", "0"])
    policy = tmp_path / "policy.yaml"
    policy.write_text("Tags:\n  x: {Threshold: 1e-2}")
    replay(records, "--compare-policy", policy, env={"KERNEL_DOES": "drift"})
    monkeypatch.setenv("KERNEL_DOES", "drift")
    (instance,) = only_kernel(records).instances
    assert instance.replay(compare_policy=policy).verified
    assert not instance.replay().verified

    policy.write_text("Tags:\n  y: {Threshold: 1e-2}")
    done = run_mneme("replay", "-rdb", records, "--compare-policy", policy, status=2)
    assert "Tags.y matches no buffer" in done.stderr


@pytest.mark.parametrize(
    ("array", "options", "error", "message"),
    [
        (np.ones(4), {"threshold": -1}, ValueError, "at least 0"),
        (np.ones(4), {"threshold": np.nan}, ValueError, "at least 0"),
        (np.ones(4), {"norm": "l3"}, ValueError, "l3"),
        (np.ones(8)[::2], {}, ValueError, "has gaps"),
        ([1.0, 2.0], {}, TypeError, "got list"),
    ],
)
def test_python_annotate_refuses_bad_arguments(array, options, error, message):
    with pytest.raises(error, match=message):
        mneme.annotate(array, **options)


class Tensor:
    """Has the typestr that PyTorch 2.5 gives bfloat16, and says its true type through DLPack."""

    def __init__(self, code, bits):
        self.array = np.zeros(4, f"u{bits // 8}")
        self.__cuda_array_interface__ = {"typestr": "<f2" if bits == 16 else "|V1"}
        self.code = code

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        # In a DLTensor, the type's code follows a pointer, a device and the number of dimensions.
        ctypes.c_uint8.from_address(pointer(capsule, b"dltensor") + 20).value = self.code
        return capsule


@pytest.mark.parametrize(
    ("code", "bits", "dtype"),
    [(2, 16, "f16"), (4, 16, "bf16"), (10, 8, "f8e4m3"), (12, 8, "f8e5m2")],
)
def test_dlpack_decides_where_a_typestr_cannot(monkeypatch, code, bits, dtype):
    added = []
    monkeypatch.setattr(_core, "add_annotation", lambda *arguments: added.append(arguments))
    tensor = Tensor(code, bits)
    mneme.annotate(tensor)
    ((address, size, rule),) = added
    assert (address, size) == (tensor.array.ctypes.data, tensor.array.nbytes)
    assert metadata_from_native(rule).builtin == dtype
