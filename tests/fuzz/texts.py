"""Fuzz targets for what Python parses. Each may raise only Mneme's own errors.

`python texts.py TARGET [libFuzzer's options]` runs one under atheris.
"""

import contextlib
import io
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
    from mneme.cli import descriptions
    from mneme.errors import MnemeError
    from mneme.export.folder import write_folder
    from mneme.recording.filter_file import read_filter_file
    from mneme.records import transfer as record_transfer
    from mneme.records.launch import load_memory, load_snapshots
    from mneme.records.model import launch_of, open_records
    from mneme.rules.fit import check_fit
    from mneme.rules.policy import ComparePolicy
    from mneme.rules.resolution import regions_of
    from mneme.variants import ptx

FIXTURES = Path(__file__).parent.parent / "fixtures"
SEEDS = {
    "records": sorted(FIXTURES.glob("*/[0-9]*.json")),
    "policies": [
        *sorted(Path(__file__).parent.glob("*.yaml")),
        FIXTURES / "../../examples/filter.yaml",
    ],
    "modules": [*sorted(Path(__file__).parent.glob("*.ptx")), *FIXTURES.glob("cuda/*/*.cubin")],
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
                write_folder(kernel, launch_of(instance), ComparePolicy(), scratch / "exported")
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
    text = ptx.without_comments(decode(data))
    rewrite = ptx.Rewrite(64, 2, 32, {0: bytes(8), 1: b"\xff", 2: bytes(4)}, ((2, 1, 1), (4, 1, 1)))
    for kernel in ptx.kernels_in(text)[:4]:
        function_name(kernel)
        ptx.rewritten(text, kernel, rewrite)


TARGETS = {target.__name__: target for target in (records, policies, modules)}

if __name__ == "__main__":
    name = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as scratch:
        seeds = Path(scratch, "seeds")
        seeds.mkdir()
        for number, seed in enumerate(SEEDS[name]):
            shutil.copyfile(seed, seeds / str(number))
        atheris.Setup([*sys.argv, str(seeds)], lambda data: TARGETS[name](data, Path(scratch)))
        atheris.Fuzz()
