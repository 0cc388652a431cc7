"""A program that was built against a release keeps working. See tests/fixtures/README.md."""

import platform
import re
import shutil

import pytest

from mneme._support.installation import LIBRARY_DIRECTORY
from support import FIXTURES, build_flags, instances, record, run, tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they are x86-64 code")

LINKED = FIXTURES / "linked"
MAIN = 'extern "C" void run(); int main() { run(); }'


@pytest.mark.parametrize(
    ("headers", "runtime"),
    [("released", LINKED), ("released", LIBRARY_DIRECTORY), ("current", LIBRARY_DIRECTORY)],
    ids=["as released", "with today's libmnemert", "built again"],
)
def test_the_program_runs_and_is_recorded_and_replayed(records, tmp_path, headers, runtime):
    library, program = tmp_path / "libprogram.so", tmp_path / "program"
    if headers == "released":
        shutil.copyfile(LINKED / library.name, library)
    else:
        cflags, ldflags = build_flags()
        source = LINKED / "program.cpp"
        run(tool("c++"), "-std=c++20", "-shared", "-fPIC", *cflags, source, *ldflags, "-o", library)
    options = {"env": {"LD_LIBRARY_PATH": str(runtime)}, "cwd": tmp_path}
    run(tool("c++"), "-xc++", "-", "-xnone", library, "-o", program, input=MAIN, **options)
    assert str(runtime / "libmnemert.so") in run(tool("ldd"), program, **options).stdout

    done = record(records, [program], "--filter-mode", "scoped", **options)
    assert done.stdout == "sum 6, first difference at 2\n"
    (instance,) = instances(records)
    assert instance.epilogue.buffer("values").array().tolist() == [3] * 4
    assert instance.replay().error == ""


def test_libmnemert_still_defines_each_function_that_the_released_headers_declare():
    def functions(library):
        listing = run(tool("nm"), "--dynamic", "--defined-only", library).stdout
        return set(re.findall(r" T (\S+)", listing))

    declared = set((LINKED / "declared.txt").read_text().split())
    assert declared
    assert declared <= functions(LINKED / "libmnemert.so")
    assert declared - functions(LIBRARY_DIRECTORY / "libmnemert.so") == set()
