"""A small project for the host vendor, whose kernel takes its operation from a header."""

import json
import shlex
import shutil

import mneme
from support import build_flags, instances, record, run, tool

RIGHT = "inline float op(float x, float y) { return x + y; }"
WRONG = RIGHT.replace("+", "-")
KERNEL = """#include "mneme/MnemeHost.hpp"
#include "op.hpp"
namespace host = mneme::host;
void combine(host::Index index, const float *x, float *y) {
  y[index.global()] = op(x[index.global()], y[index.global()]);
}
void go(float first) {
  float *x = host::allocate<float>(256), *y = host::allocate<float>(256);
  for (int i = 0; i < 256; ++i) x[i] = y[i] = first + i;
  host::launch(combine, {2}, {128}, static_cast<const float *>(x), y);
}
"""
MAIN = "void go(float); int main(int count, char **) { go(count > 1 ? 3e38F : 1); }"


def build(directory, header):
    """The program, which finds its library beside itself."""
    directory.mkdir()
    for name, text in {"k.cpp": KERNEL, "op.hpp": header, "main.cpp": MAIN}.items():
        (directory / name).write_text(text)
    (cflags, ldflags), compiler = build_flags(), (tool("c++"), "-std=c++20", "-O1")
    run(*compiler, "-shared", "-fPIC", *cflags, "k.cpp", "-o", "libk.so", *ldflags, cwd=directory)
    link = "-L.", "-lk", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
    run(*compiler, "main.cpp", *link, "-o", "app", *ldflags, cwd=directory)


class Project:
    """`old` and `new` are two builds, and `records` are of the old one."""

    def __init__(self, once, root):
        self.old = once("old project", lambda to: build(to, RIGHT))
        self.new = once("new project", lambda to: build(to, WRONG))
        recorded = once("records of the project", lambda to: record(to, [self.old / "app"]))
        self.root, self.source = root, root / "src" / "k.cpp"
        self.records = shutil.copytree(recorded, root / "records")
        (self.instance,) = instances(self.records)
        self.write({"src/k.cpp": KERNEL, "inc/op.hpp": RIGHT})

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(exist_ok=True)
            (self.root / name).write_text(text)

    def compile_by(self, start="c++ -Iinc"):
        command = f"{start} -std=c++20 -fPIC {shlex.join(build_flags()[0])} -c src/k.cpp -o k.o"
        entry = {"directory": str(self.root), "file": "src/k.cpp", "command": command}
        self.write({"compile_commands.json": json.dumps([entry])})

    def status(self, **options):
        variant = mneme.Variant(self.source, **options)
        (replayed,) = mneme.replay_records([self.instance], variant, iterations=1)
        return replayed.result.status
