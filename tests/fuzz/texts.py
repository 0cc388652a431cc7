"""Fuzz targets for what Python parses. Each may raise only Mneme's own errors.

`python texts.py TARGET [libFuzzer's options]` runs one under atheris.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(["mneme"]) if __name__ == "__main__" else contextlib.nullcontext():
    from mneme._support import strict_json
    from mneme._support.text import decode
    from mneme.binary.elf import MachineCode, function_name
    from mneme.binary.fatbins import fatbins_in
    from mneme.binary.line_tables import CompiledFile
    from mneme.binary.offload import offloaded_in
    from mneme.binary.signature.lambdas import captures_in
    from mneme.binary.signature.triton_constants import recorded_constants
    from mneme.building import ptx
    from mneme.building.compile_database import parse_database
    from mneme.building.llvm import ir_text
    from mneme.building.llvm.lowering import checked_origin
    from mneme.building.own_command import bare_words, inputs_in
    from mneme.building.reading import read_variant
    from mneme.building.tools import CompileError
    from mneme.cli import descriptions
    from mneme.errors import MnemeError
    from mneme.export.folder import write_folder
    from mneme.export.masking import Contents
    from mneme.judge.requests import checked_record
    from mneme.model import pipeline
    from mneme.model.variant import Variant
    from mneme.planning.expressions import constants_in, size_formulas
    from mneme.planning.python_source import find_source, only_kernel
    from mneme.planning.triton_grid import triton_grid
    from mneme.planning.values import literal
    from mneme.recording.filter_file import read_filter_file
    from mneme.records import transfer as record_transfer
    from mneme.records.launch import load_memory, load_snapshots
    from mneme.records.model import launch_of, open_records
    from mneme.records.shape import Shape
    from mneme.replacement.description import describe_saved
    from mneme.replacement.formula import Launched
    from mneme.replacement.rules import policy_for
    from mneme.replacement.store import checksum_of, open_replacement
    from mneme.rules.fit import check_fit
    from mneme.rules.policy import ComparePolicy
    from mneme.rules.resolution import regions_of
    from mneme.running.instructions import instructions_for, targets_of

FIXTURES = Path(__file__).parent.parent / "fixtures"
SEEDS = {
    "records": sorted(FIXTURES.glob("*/[0-9]*.json")),
    "policies": [
        *sorted(Path(__file__).parent.glob("*.yaml")),
        FIXTURES / "../../examples/filter.yaml",
    ],
    "modules": [
        *sorted(Path(__file__).parent.glob("*.ptx")),
        *FIXTURES.glob("cuda/*/*.*bin"),
        *sorted(FIXTURES.glob("clang/*.o")),
    ],
    "replacements": [
        FIXTURES / "replacement" / "replacement.json",
        FIXTURES / "replacement_2" / "replacement.json",
        Path(__file__).parent / "replacement.json",
    ],
    "ir": sorted(Path(__file__).parent.glob("kernel.*")),
    "builds": [Path(__file__).parent / "commands.json"],
    "edits": [
        *sorted(Path(__file__).parent.glob("*.seed")),
        FIXTURES / "../../examples/pytorch/fused.py",
    ],
}


def records(data, scratch):
    directory = scratch / "records"
    if not directory.exists():
        for name in ("chunked", "inline", "cuda"):
            claims = shutil.ignore_patterns("*.lock")  # Of a test that is replaying it.
            shutil.copytree(FIXTURES / name, directory, ignore=claims, dirs_exist_ok=True)
    (directory / "1.json").write_bytes(data)
    with contextlib.suppress(MnemeError), contextlib.redirect_stdout(io.StringIO()):
        (kernel,) = open_records(directory / "1.json")
        strict_json.dumps(descriptions.kernel_json(kernel, contents=False))
        descriptions.print_listing([kernel], in_detail=True)
        with contextlib.suppress(MnemeError):
            record_transfer.check_own_files(kernel, directory)
            for instance in kernel.instances[:1]:
                shutil.rmtree(scratch / "exported", ignore_errors=True)
                record = checked_record(instance, ComparePolicy())
                write_folder(kernel, record, Contents(), scratch / "exported")
        for instance in kernel.instances:
            load_snapshots(launch_of(instance))
        descriptions.print_kernel(kernel)


def policies(data, scratch):
    path = scratch / "input.yaml"
    path.write_bytes(data)
    with contextlib.suppress(MnemeError):
        read_filter_file(path)
    with contextlib.suppress(MnemeError), warnings.catch_warnings(action="ignore"):
        policy = ComparePolicy.load(path)
        memory = load_memory(launch_of(open_records(FIXTURES / "inline")[0].instances[0]))
        pieces = regions_of(policy, memory).pieces
        for row, size in enumerate(memory.table.sizes):
            assert pieces.sizes[pieces.owners == row].sum() == size
        check_fit(policy, [memory])


def modules(data, scratch):
    code = MachineCode(data)
    for kernel in code.kernels[:4]:
        code.count_parameters(kernel)
        code.required_block(kernel)
    assert all(each in data for each in code.bitcode)
    ptx.best_for([data, code.debug_ptx], "sm_90")
    for entries in (*fatbins_in(data), *offloaded_in(data)):
        assert all(each.start < each.payload <= each.stop <= len(data) for each in entries)
    text = ptx.without_comments(decode(data))
    rewrite = ptx.Rewrite(64, 2, 32, {0: bytes(8), 1: b"\xff", 2: bytes(4)}, ((2, 1, 1), (4, 1, 1)))
    for kernel in ptx.kernels_in(text)[:4]:
        function_name(kernel)
        ptx.rewritten(text, kernel, rewrite)


def ir(data, scratch):
    """The input is bitcode, IR as text, and a pipeline."""
    with contextlib.suppress(MnemeError):
        checked_origin("it", [data])
    text = decode(data)
    ir_text.processor_of(text)
    rewrite = ptx.Rewrite(64, 2, 32, {0: bytes(8), 1: b"\xff", 2: bytes(4)}, ((2, 1, 1), (4, 1, 1)))
    for kernel in ir_text.kernels_in(text)[:4]:
        isolated = ir_text.isolated(text, kernel, bool)
        ir_text.rewritten(isolated, kernel, rewrite)
    passes = text.partition("\n")[0][:200]
    list(pipeline.prefixes(pipeline.without_fixpoint_check(passes)))
    assert passes not in pipeline.other_orders(passes, 6)


def builds(data, scratch):
    inputs_in(decode(data))
    with contextlib.suppress(MnemeError):
        for command in parse_database(data, scratch / "compile_commands.json")[:4]:
            bare_words(command)


def edits(data, scratch):
    """The first line is also an expression and a number, and the whole is C++, Python and IR."""
    first = decode(data).partition("\n")[0]
    literal(first)
    with contextlib.suppress(MnemeError):
        recorded = Launched({}, Shape((1, 1, 1), (1, 1, 1), 0))
        size_formulas("--grid", first, {"n": 100} | constants_in(data), recorded)
    (scratch / "edit.cu").write_bytes(data)
    captures_in([CompiledFile(str(scratch / "edit.cu"), frozenset(range(9)), None)])
    with contextlib.suppress(MnemeError, CompileError), warnings.catch_warnings(action="ignore"):
        source = find_source(read_variant(Variant("edit.py", source=data)), "kernel")
        only_kernel(source)
        triton_grid(source.definition, (4, 2, 1), {"n": 100}, {"BLOCK": 32}, {"BLOCK": 8})
        recorded_constants(source.module, source.definition, decode(data), [])


def replacements(data, scratch):
    """The checksum is made right, since a hostile file's would be."""
    directory = scratch / "replacement"
    shutil.copytree(FIXTURES / "replacement", directory, dirs_exist_ok=True)
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        stored = json.loads(data)
        data = json.dumps(stored | {"Checksum": checksum_of(stored)}).encode()
    (directory / "replacement.json").write_bytes(data)
    with contextlib.suppress(MnemeError), warnings.catch_warnings(action="ignore"):
        replacement = open_replacement(directory)
        cases = replacement.manifest.cases
        policy_for(cases[0].original.kernel, cases)
        describe_saved(directory)
        for number, target in enumerate(targets_of([replacement])):
            strict_json.dumps(instructions_for(target, number, scratch))


TARGETS = {
    target.__name__: target
    for target in (records, policies, modules, ir, builds, edits, replacements)
}

if __name__ == "__main__":
    name = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as scratch:
        seeds = Path(scratch, "seeds")
        seeds.mkdir()
        for number, seed in enumerate(SEEDS[name]):
            shutil.copyfile(seed, seeds / str(number))
        atheris.Problem([*sys.argv, str(seeds)], lambda data: TARGETS[name](data, Path(scratch)))
        atheris.Fuzz()
