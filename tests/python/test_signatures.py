"""Signatures from names, from declarations and from Triton's cache, and stored ones."""

import json

import pytest

import mneme
from mneme.binary.elf import is_compilers_own
from mneme.binary.signature.declarations import SourceFile
from mneme.binary.signature.spelling import signature_of_name, type_of
from mneme.binary.signature.triton import triton_parameters
from support import FIXTURES, editing, instances, record, run_mneme


@pytest.mark.parametrize(
    ("spelling", "size", "dtype", "pointee"),
    [
        ("unsigned long long", 8, "u64", None),
        ("float const* __restrict__", 8, None, "f32"),
        ("c10::BFloat16*", 8, None, "bf16"),
        ("__nv_fp8_e4m3 const*", 8, None, "f8e4m3"),
        ("__half2*", 8, None, "f16"),
        ("float4", 16, "f32", None),
        ("thrust::complex<double>*", 8, None, "f64"),
        ("char*", 8, None, None),
        ("Kokkos::View<double*, Kokkos::CudaSpace>", 0, None, None),
    ],
)
def test_types_by_their_spelling(spelling, size, dtype, pointee):
    found = type_of(spelling)
    assert (found.size, found.dtype, found.pointee and found.pointee.dtype) == (
        size,
        dtype,
        pointee,
    )


def test_a_name_gives_the_types_of_the_parameters():
    found = signature_of_name("void f<(E)1, float>(Op<int, void (*)(int, int)>, float*, int)")
    spellings = [each.type.spelling for each in found.parameters]
    assert spellings == ["Op<int, void (*)(int, int)>", "float*", "int"]
    assert signature_of_name("extern_c").parameters == ()


SOURCE = """\ufeff// void step(int commented) {}
#define real double
#define UNUSED [[maybe_unused]]
#define CONSTANT __constant__
CONSTANT real weights[4];
struct Cell { char flag; real mass, *next; int n() const { return 1; } float3 at; };
#ifdef WIDE
typedef double number;
#else
typedef float number;
#endif
__global__ void step(int declared);
__global__ void __launch_bounds__(256) step(const Cell cell, /* in, */ number *MY_RESTRICT out,
                                            unsigned, int sizes[3], UNUSED real dt = 0.5) {}
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_declaration_gives_names_and_layouts_but_nothing_in_doubt(tmp_path, newline):
    (tmp_path / "k.cu").write_text(SOURCE, newline=newline)
    source = SourceFile(tmp_path / "k.cu")
    names, spellings = zip(*source.parameters("step", 11), strict=True)
    assert names == ("cell", "out", "", "sizes", "dt")
    assert type_of(spellings[-1], source.lookup).dtype == "f64"
    cell = source.lookup("Cell")
    offsets = [(each.name, each.offset) for each in cell.members]
    assert (offsets, cell.size) == ([("flag", 0), ("mass", 8), ("next", 16), ("at", 24)], 40)
    assert source.lookup("number") is None
    assert source.global_type("weights").dtype == "f64"


def test_triton_keeps_a_signature_beside_the_same_cubin(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for entry, element in (("A", "f32"), ("B", "bf16")):
        (tmp_path / entry).mkdir()
        (tmp_path / entry / "scale.cubin").write_text(entry)
        (tmp_path / entry / "scale.ttir").write_text(
            f'tt.func public @scale(%x: !tt.ptr<{element}> {{tt.divisibility = 16 : i32}} loc("x"),'
            ' %n: i32 loc("n")) {'
        )
    x, n, *hidden = triton_parameters("scale", b"B", None, 4)
    assert (x.name, x.type.pointee.dtype, n.name, n.type.dtype) == ("x", "bf16", "n", "i32")
    assert [each.name for each in hidden] == ["global_scratch", "profile_scratch"]
    assert triton_parameters("scale", b"C", None, 4) == []


@pytest.mark.parametrize(
    ("symbol", "is_own"),
    [
        ("$str", True),
        ("_ZTV4Base", True),
        ("_ZN39_INTERNAL_0123abcd_9_kernel_cu_0123abcd6thrust3seqE", True),
        ("threadIdx", True),
        ("_$_str", True),
        ("threadIdxs", False),
        ("_ZN6solver5tableE", False),
    ],
)
def test_the_compilers_own_globals_are_known(symbol, is_own):
    assert is_compilers_own(symbol) == is_own


@pytest.mark.parametrize("fixture", ["chunked", "inline", "cuda"])
def test_a_released_record_has_arguments(fixture):
    (instance,) = instances(FIXTURES / fixture)
    pointers = [each for each in instance.arguments if each.array]
    assert {each.guessed for each in instance.arguments} == {False}
    changed = [(instance.before(p.name) != instance.after(p.name)).any() for p in pointers]
    assert any(changed)
    assert changed == [each.array.written for each in pointers]


def test_names_that_another_writer_stored_are_places(app, records):
    record(records, [app, "moody"])
    with editing(instances(records)[0].kernel.path) as (kernel, _):
        kernel.pop("Signature", None)
        kernel["ArgNames"] = ["values", "arg0"]
    assert [each.name for each in instances(records)[0].arguments] == ["values", "arg1"]


def test_a_damaged_signature_is_named_and_still_lists(app, records):
    record(records, [app, "moody"])
    with editing(instances(records)[0].kernel.path) as (kernel, _):
        kernel["Signature"] = {"Parameters": [{"Type": {"Spelling": 5}}]}
    assert len(json.loads(run_mneme("list", records).stdout)) == 1
    with pytest.raises(mneme.RecordError, match="its Signature is damaged"):
        instances(records)[0].replay()


def test_a_stored_signature_keeps_its_meaning(app, records):
    record(records, [app, "moody"])
    count = {"Name": "calls", "Offset": 0, "Type": {"Spelling": "int", "Size": 4, "DType": "i32"}}
    pointees = {
        "weights": {"Spelling": "__nv_fp8_e5m2", "Size": 1, "DType": "f8e5m2"},
        "state": {"Spelling": "State", "Size": 4, "DType": "i32", "Members": [count]},
    }
    parameters = [
        {"Name": name, "Type": {"Spelling": f"{each['Spelling']}*", "Size": 8, "Pointee": each}}
        for name, each in pointees.items()
    ]
    with editing(instances(records)[0].kernel.path) as (kernel, _):
        kernel["Signature"] = {"Parameters": parameters, "Globals": {}, "Mentions": ["f32"]}
    found = [(each.name, each.type, each.array.dtype) for each in instances(records)[0].arguments]
    assert found == [("weights", "__nv_fp8_e5m2*", "f8e5m2"), ("state", "State*", "i32")]
