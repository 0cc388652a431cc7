"""The layers of docs/dev/architecture.md, and the types that ship with the package."""

import ast
import re
import sys

import mneme
from mneme import _core
from support import ROOT, run

CPP_LAYERS = [
    "snapshot",
    "compare",
    "binary",
    "runtime",
    "export",
    "replay",
    "bindings",
    "recorder",
]
PYTHON_LAYERS = [
    {"_core", "errors"},
    {"_support"},
    {"binary"},
    {"snapshots"},
    {"records"},
    {"recording"},
    {"trial"},
    {"variants"},
    {"devices"},
    {"worker"},
    {"replay"},
    {"tune", "export", "demo"},
    {"cli"},
    {"__main__"},
]


def test_each_cpp_layer_includes_only_those_above_it():
    public = {f"mneme/{path.name}": path.parts[-4] for path in ROOT.glob("cpp/*/include/mneme/*")}
    sources = [path.relative_to(ROOT / "cpp") for path in ROOT.glob("cpp/**/*.[ch]*")]
    assert len(sources) > 40
    for source in sources:
        text = (ROOT / "cpp" / source).read_text()
        for header in re.findall(r'#include "(.+)"', text):
            layer = public.get(header, header.split("/")[0])
            assert CPP_LAYERS.index(layer) <= CPP_LAYERS.index(source.parts[0]), (source, header)
            if vendor := re.match("recorder/(cuda|host)/", header):
                may_know = source.name == "EntryPoints.cpp"
                assert may_know or source.parts[1] == vendor[1], (source, header)
        may_use_cuda = source.parts[1] in ("cuda", "CudaTarget.cpp")
        assert may_use_cuda or not re.search(r"#include <cu(da|pti)", text), source


def test_each_python_layer_imports_only_those_above_it():
    depth = {name: level for level, names in enumerate(PYTHON_LAYERS) for name in names}
    package = ROOT / "python" / "mneme"
    # Instance.replay leads from a record to the code that replays it.
    exempt = {package / "__init__.py", package / "records" / "model.py"}
    for path in set(package.rglob("*.py")) - exempt:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "mneme":
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert name == own or depth[name] < depth[own], (path, name)


def test_the_stub_names_all_that_the_extension_offers():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stub = ast.parse((ROOT / "python" / "mneme" / "_core.pyi").read_text())
    declared = {node.name: node for node in stub.body if hasattr(node, "name")}
    assert set(declared) == public(dir(_core))
    for name, node in declared.items():
        if isinstance(node, ast.ClassDef):
            assert public(member.name for member in node.body) == public(dir(getattr(_core, name)))


def test_every_public_name_imports_without_the_driver():
    script = "import sys; from mneme import *; print([m for m in sys.modules if 'cuda' in m])"
    assert run(sys.executable, "-c", script).stdout == "[]\n"
    assert all(getattr(mneme, name).__name__ == name for name in mneme.__all__)
