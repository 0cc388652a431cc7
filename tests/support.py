"""What the tests with and without a GPU share. They run the real command, as a user would."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import namedtuple
from contextlib import contextmanager
from pathlib import Path

import pytest

import mneme
from chunk_files import CHUNK, digest, write_pack
from forked import TIME_LIMIT, needs_new_python, run_forked
from mneme._support.installation import build_settings
from mneme.model.finding import Severity, of_severity
from mneme.report.sentences import describe

ROOT = Path(__file__).parent.parent
HOST_PROGRAMS = ROOT / "tests" / "python" / "programs"
GPU_PROGRAMS = ROOT / "tests" / "gpu" / "programs"
FIXTURES = ROOT / "tests" / "fixtures"
MNEME = [sys.executable, "-P", "-m", "mneme"]
RANK_VARIABLES = [
    "FLUX_TASK_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "MPI_RANK",
    "SLURM_PROCID",
    "JSM_NAMESPACE_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "PBS_TASKNUM",
    "RANK",
    "LOCAL_RANK",
]


def run(*command, env=None, status=0, traceback=False, **options):
    """`env` adds to an environment that steers no recorder. `status=None` accepts any."""
    clean = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("MNEME_") and name not in RANK_VARIABLES
    }
    clean["OPTIMISE"] = "-O0"  # For an exported folder, which then builds in half the time.
    words, environment = [str(word) for word in command], clean | (env or {})
    if words[: len(MNEME)] == MNEME and not needs_new_python(environment, options):
        done = run_forked(words[len(MNEME) :], environment, options.get("cwd"))
    else:
        captured = {"capture_output": True, "text": True, "errors": "replace"}
        done = subprocess.run(words, env=environment, timeout=TIME_LIMIT, **captured, **options)
    assert ("Traceback" in done.stderr) == traceback, done.stderr
    assert status in (None, done.returncode), (
        f"exit {done.returncode}\n{done.stderr}\n{done.stdout}"
    )
    return done


def run_mneme(*arguments, **options):
    return run(*MNEME, *arguments, **options)


def record(directory, command, *flags, **options):
    return run_mneme("record", "-rdb", directory, *flags, "--", *command, **options)


def record_case(directory, program, case, *flags, **options):
    """Records one case of a test program, which must still find its own result right."""
    done = record(directory, [program, case], *flags, **options)
    assert done.stdout.splitlines()[-1] == f"{case} ok"
    return done


def replay(path, *flags, status=0, **options):
    """The "Result" of each instance."""
    report = json.loads(run_mneme("replay", "-rdb", path, *flags, status=status, **options).stdout)
    return [entry["Result"] for entry in (report if isinstance(report, list) else [report])]


def copy_fixture(name, destination):
    """Another test may be replaying the original, and its claim may vanish at any moment."""
    ignore = shutil.ignore_patterns("*.lock")
    return shutil.copytree(FIXTURES / name, destination, ignore=ignore, dirs_exist_ok=True)


def instances(directory):
    return [instance for kernel in mneme.open_records(directory) for instance in kernel.instances]


def sees_tensor_maps():
    """Whether the installed Sanitizer API has a callback for loads through them."""
    from mneme._support.installation import sanitizer_library

    folder = sanitizer_library().parent
    headers = [each / "include" / "sanitizer_patching.h" for each in (folder, folder.parent)]
    return any("INSTRUCTION_TMA_LOAD" in each.read_text() for each in headers if each.exists())


def by_name(directory):
    """The only instance of each kernel, by its name without parameters."""
    found = {
        each.kernel.demangled_name.removeprefix("(anonymous namespace)::").split("(")[0]: each
        for each in instances(directory)
    }
    assert len(found) == len(instances(directory))
    return found


def replay_each(records, **options):
    """The result of each instance. They follow each other in one worker."""
    replays = sorted(mneme.replay_records(records, **options), key=lambda each: each.number)
    assert [each.error for each in replays] == [None] * len(replays)
    return [each.result for each in replays]


def errors_of(records):
    return [result.error for result in replay_each(records)]


def needs(package):
    missing = importlib.util.find_spec(package) is None
    return pytest.mark.skipif(missing, reason=f"{package} is not installed")


def marks(directory):
    """Which launches were recorded, by the number that each left in the buffer tagged "mark"."""
    return sorted(int(each.epilogue.buffer("mark").array()[0]) for each in instances(directory))


def build_flags():
    settings = build_settings()
    return shlex.split(settings["cflags"]), shlex.split(settings["ldflags"])


def tool(name):
    """A program's path. Skips the test if it is missing."""
    wheels = [str(Path(entry, "nvidia/cu13/bin")) for entry in sys.path]
    path = shutil.which(name) or shutil.which(name, path=os.pathsep.join(wheels))
    return path or pytest.skip(f"{name} is not installed")


def build_for_host(source, directory, *options):
    """A program of the host vendor from one file, which has both its kernels and its `main`."""
    cflags, ldflags = build_flags()
    library, program = directory / f"lib{source.stem}.so", directory / source.stem
    options = "-std=c++20", "-O1", "-shared", "-fPIC", *cflags, *options
    run(tool("c++"), *options, "-xc++", source, "-o", library, *ldflags)
    run(tool("c++"), library, "-o", program, *ldflags)
    return program


def build_cmake_project(source, build, *options):
    package = f"-Dmneme_DIR={build_settings()['cmakedir']}"
    run(tool("cmake"), "-S", source, "-B", build, package, *options)
    run(tool("cmake"), "--build", build, "--parallel")


def flip_expected_byte(instance, buffer, offset):
    """Makes a sound epilogue, which has a Bytes layout, expect another value of one byte."""
    if instance.epilogue.layout[1] == 0:
        data = bytearray(instance.epilogue_path.read_bytes())
        field = buffer.size.to_bytes(8, "little") + buffer.address.to_bytes(8, "little")
        data[data.index(field) + len(field) + offset] ^= 0x40
    else:
        chunk = buffer.array("u1")[offset - offset % CHUNK :][:CHUNK]
        old = digest(chunk)
        chunk[offset % CHUNK] ^= 0x40
        write_pack(instance.epilogue_path.parent, "wrong", [chunk.tobytes()])
        data = instance.epilogue_path.read_bytes()[:-16].replace(old, digest(chunk), 1)
        data += digest(data[16:])
    instance.epilogue_path.write_bytes(data)


Cost = namedtuple("Cost", "captured on_gpu copied stored")


def costs(stderr):
    """What `mneme -v debug record` says of each snapshot, in bytes."""
    line = r"(\d+) bytes captured, (\d+) digested on the GPU, (\d+) copied, (\d+) stored"
    return [Cost(*map(int, numbers)) for numbers in re.findall(line, stderr)]


def line_of(path, marker):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if marker in line)


@contextmanager
def editing(path):
    """Yields a kernel's JSON and its first instance, and saves the changes."""
    content = json.loads(path.read_text())
    yield content, next(iter(content["instances"].values()))
    path.write_text(json.dumps(content))


def only_kernel(directory):
    (kernel,) = mneme.open_records(directory)
    return kernel


def files_beside_store(directory):
    return [name for name in file_contents(directory) if not name.startswith("mneme-chunks/")]


def file_contents(directory):
    """Every file below it but the locks, by relative path."""
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }


def lines_of(error):
    return [line.strip() for line in error.splitlines()]


def worker_of(replayer):
    return replayer._engine.first.supervisors[0]._worker


def notes_of(plan):
    return [describe(each) for each in of_severity(plan.remarks, Severity.NOTE)]
