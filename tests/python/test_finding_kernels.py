"""mneme record --survey, and mneme list on many kernels with long names."""

import csv
import json
import shlex

import pytest

from mneme.binary.elf import MachineCode
from mneme.binary.line_tables import LineRange, LineTable
from mneme.binary.names import short_name, short_names
from support import MNEME, instances, only_kernel, record, run, run_mneme, tool

GELU = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl("
    "at::TensorIteratorBase&, at::native::GeluType)::{lambda()#2}::operator()() const::"
    "{lambda()#2}::operator()() const::{lambda(float)#1}, std::array<char*, 2ul> >(int, "
    "at::native::GeluCUDAKernelImpl(at::TensorIteratorBase&, at::native::GeluType)::"
    "{lambda()#2}::operator()() const::{lambda(float)#1}, std::array<char*, 2ul>)"
)
REDUCE = (
    "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::(anonymous "
    "namespace)::MeanOps<float, float, float, float>, unsigned int, float, 4, 4> >(at::native::"
    "ReduceOp<float, at::native::MeanOps<float, float, float, float>, unsigned int, float, 4, 4>)"
)
KOKKOS = (
    "void Kokkos::Impl::cuda_parallel_launch_local_memory<Kokkos::Impl::ParallelFor<{0}, Kokkos::"
    "RangePolicy<Kokkos::Cuda>, Kokkos::Cuda> >(Kokkos::Impl::ParallelFor<{0}, Kokkos::"
    "RangePolicy<Kokkos::Cuda>, Kokkos::Cuda>)"
)
RAJA = (
    "void RAJA::policy::cuda::impl::forallp_cuda_kernel<RAJA::policy::cuda::cuda_exec_explicit<"
    "RAJA::iteration_mapping::Direct, RAJA::cuda::IndexGlobal<(RAJA::named_dim)0, 256, 0>, RAJA::"
    "cuda::MaxOccupancyConcretizer, 1ul, false>, 1ul, RAJA::Iterators::numeric_iterator<int, int, "
    "int*>, {0}, int, RAJA::expt::ForallParamPack<>, RAJA::iteration_mapping::Direct, RAJA::cuda::"
    "IndexGlobal<(RAJA::named_dim)0, 256, 0>, 256ul>({0}, RAJA::expt::ForallParamPack<>)"
)
NESTED = "void lib::launch<lib::Policy<1>, lib::Loop<lib::Tile<lib::Body<long, {0}> > > >(int)"
INDUCTOR = "triton_red_fused__to_copy_add_embedding_mean_mul_pow_rsqrt_12"
MANGLED = (
    "_ZN7cutlass13device_kernelINS_4gemm13GemmUniversalIN4cute5tupleIJNS3_1CILi128EEE"
    + "NS5_ILi64EEE" * 100
    + "EEE4Sm90EEEEvNT_E"
)


@pytest.mark.parametrize(
    ("name", "width", "expected"),
    [
        ("void axpy<float>(float, float*)", 100, "void axpy<float>(float, float*)"),
        (GELU, 80, "vectorized_elementwise_kernel<4, GeluCUDAKernelImpl, array<char*, 2ul>>"),
        (GELU, 62, "vectorized_elementwise_kernel<4, GeluCUDAKernelImpl, array>"),
        (REDUCE, 50, "reduce_kernel<512, 1, ReduceOp<MeanOps>>"),
        (REDUCE, 35, "reduce_kernel<512, 1, ReduceOp<>>"),
        ("_Z" + "x" * 2000, 10, "_Zxxxxx..."),
        (MANGLED, 60, "cutlass device_kernel gemm GemmUniversal cute tuple C Sm90"),
        (
            KOKKOS.format("assemble(Kokkos::View<double*>)::{lambda(int)#1}"),
            40,
            "ParallelFor<assemble>",
        ),
        (KOKKOS.format("app::Smooth<double>"), 100, "ParallelFor<Smooth<double>>"),
        (RAJA.format("triad(double*)::{lambda(int)#1}"), 100, "forallp_cuda_kernel<triad>"),
        (RAJA.format("app::Smooth<double>"), 100, "forallp_cuda_kernel<Smooth>"),
        (
            NESTED.format("app::Mesh<float>::relax<2>(int) const::{lambda(int)#1}"),
            40,
            "launch<Mesh::relax>",
        ),
        (INDUCTOR, 40, "triton_red_fused__t...n_mul_pow_rsqrt_12"),
    ],
    ids=range(13),
)
def test_a_long_name_keeps_what_tells_it_from_others(name, width, expected):
    assert short_name(name, width) == expected


def test_names_that_would_look_alike_show_where_they_differ():
    names = [KOKKOS.format(f"main::{{lambda(int)#{number}}}") for number in (1, 2, 2)]
    assert short_names([*names, "add(int)"], 60) == [
        "ParallelFor<main> [#1]",
        *["ParallelFor<main> [#2]"] * 2,
        "add(int)",
    ]


def test_the_source_of_a_lambda_kernel_is_the_lambdas_file(tmp_path):
    (tmp_path / "launch.cuh").write_text(
        "template <class F> __global__ void each(F f) {\n  f(threadIdx.x);\n}\n"
    )
    (tmp_path / "app.cu").write_text("""#include "launch.cuh"
void fill(float *y) {
  each<<<1, 32>>>([=] __device__(int i) {
    y[i] = i;
    y[32 + i] = 2 * i;
  });
}""")
    options = "-cubin", "-arch=sm_90", "-lineinfo", "--extended-lambda"
    run(tool("nvcc"), *options, "app.cu", cwd=tmp_path)
    code = (tmp_path / "app.cubin").read_bytes()
    table, (kernel,) = LineTable(code), MachineCode(code).kernels
    own = table.in_cubin(kernel)
    assert own.file == str(tmp_path / "launch.cuh")
    assert table.functor_in(kernel, own) == LineRange(str(tmp_path / "app.cu"), 4, 5)


def test_hundreds_of_kernels_get_a_short_line_each(app, records):
    record(records, [app, "scale"])
    original = only_kernel(records).path
    for number in range(300):
        copy = json.loads(original.read_text())
        copy |= {"StaticHash": number, "DemangledName": GELU.replace("Gelu", f"Op{number}")}
        (records / f"{number}.json").write_text(json.dumps(copy))
    lines = run_mneme("list", records, "--format", "table").stdout.splitlines()
    assert len(set(lines)) == len(lines) == 303
    assert max(map(len, lines)) <= 130
    assert lines[-1].startswith("301 kernels; -k REGEX")

    chosen = run_mneme("list", records, "-k", "Op17CUDA", "--format", "table").stdout
    assert f"{records}/17.json" in chosen
    assert instances(records)[0].id in chosen
    assert len(json.loads(run_mneme("list", records, "-k", "Op1.CUDA").stdout)) == 10
    assert "no kernel matches" in run_mneme("list", records, "-k", "Relu", status=2).stderr


def test_the_survey_counts_launches_by_shape_and_stores_no_memory(app, records):
    done = record(records, [app, "loop", "3", "growing"], "--survey")
    assert done.stdout == "loop ok\n"
    assert "surveyed 6 launches of 2 kernels" in done.stderr
    assert "warning" not in done.stderr
    (saved,) = records.iterdir()
    rows = list(csv.DictReader(saved.read_text().splitlines()))
    shapes = sorted((row["demangled_name"][:3], row["grid"], row["launches"]) for row in rows)
    assert shapes == [(name, grid, "1") for name in ("bar", "foo") for grid in "123"]


def test_the_survey_sums_processes_and_names_the_command_for_the_costliest(app, records):
    command = ["sh", "-c", '"$0" scale; "$0" scale; "$0" moody', app]
    done = record(records, command, "--survey", env={"KERNEL_DOES": "dawdle"})
    heading, first, second = done.stderr.splitlines()[1:4]
    assert heading.split()[1:4] == ["Time", "Share", "Launches"]
    assert "moody(" in first
    assert (second.split()[4], second.split()[7:9]) == ("2", ["2x2,", "4x2x2"])

    suggested = done.stderr.splitlines()[-1].removeprefix("mneme: next: ")
    run("sh", "-c", suggested.replace("mneme ", f"{shlex.join(MNEME)} ", 1))
    assert "moody(" in only_kernel(records).demangled_name


def test_a_survey_of_nothing_says_why_and_filters_are_not_applied(records):
    done = record(records, ["true"], "--survey", "-sr", "3")
    assert "--survey counts every launch" in done.stderr
    assert "surveyed nothing: the program started neither CUDA" in done.stderr
