"""The layers of docs/dev/architecture.md, and the types that ship with the package."""

import ast
import pkgutil
import re
import sys
from graphlib import TopologicalSorter

import pytest

import mneme
from mneme import _core
from mneme.devices.vendors import VENDORS
from mneme.model.finding import DIFFERENCES, FindingCode
from mneme.model.kinds import KINDS
from mneme.records.details import DETAILS
from support import FIXTURES, ROOT, needs, run

CPP_LAYERS = [
    "snapshot",
    "compare",
    "binary",
    "launcher",
    "runtime",
    "export",
    "replay",
    "bindings",
    "recorder",
    "commands",
]
PYTHON_LAYERS = [
    {"_core", "errors"},
    {"_support"},
    {"binary"},
    {"snapshots"},
    {"arguments"},
    {"records"},
    {"rules"},
    {"recording"},
    {"replacement"},
    {"model"},
    {"report"},
    {"building"},
    {"planning"},
    {"devices"},
    {"worker"},
    {"judge"},
    {"tune", "running", "export", "demo"},
    {"serving"},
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


PACKAGE = ROOT / "python" / "mneme"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}
#: The code of a device. Of the devices' folder, a caller may know only the table of vendors.
WORKERS_SIDE = (
    "worker.",
    "devices.interface.",
    "devices.host.",
    "devices.host_programs.",
    "devices.launcher.",
    "devices.sequence.",
    "devices.cuda.",
)


def imports_of(tree):
    """Each imported name of Mneme's, as in "records.model.Kernel."."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0)
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if name.startswith("mneme."):
                    yield name.removeprefix("mneme.") + "."


def test_each_python_layer_imports_only_those_above_it():
    depth = {name: level for level, names in enumerate(PYTHON_LAYERS) for name in names}
    assert {module.split(".")[0] for module in MODULES} == set(depth) - {"_core"}
    for module, tree in MODULES.items():
        own = module.split(".")[0]
        for name in imports_of(tree):
            layer = name.split(".")[0]
            assert layer == own or depth[layer] < depth[own], (module, name)


def test_the_callers_side_never_imports_the_workers():
    # The demo's program is a CUDA program, and borrows the calls into the driver.
    callers = [name for name in MODULES if not f"{name}.".startswith((*WORKERS_SIDE, "demo."))]
    assert "judge.session" in callers
    for module in callers:
        assert [name for name in imports_of(MODULES[module]) if name.startswith(WORKERS_SIDE)] == []


def test_no_modules_import_each_other_in_a_circle():
    def modules_in(tree):
        names = [name.removesuffix(".") for name in imports_of(tree)]
        return {*names, *(name.rpartition(".")[0] for name in names)} & MODULES.keys()

    sorter = TopologicalSorter({module: modules_in(tree) for module, tree in MODULES.items()})
    assert {*sorter.static_order()} == MODULES.keys()


def test_findings_become_sentences_only_in_the_callers_process():
    for module, tree in MODULES.items():
        if module.startswith(("building.", "planning.", "devices.", "worker.")):
            assert not [name for name in imports_of(tree) if name.startswith("report.")], module


def test_only_the_verdict_sets_a_status():
    def sets_one(node):
        is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        is_given = isinstance(node, ast.keyword) and node.arg == "verified"
        return is_given or (is_stored and node.attr == "verified")

    found = {module for module, tree in MODULES.items() if any(map(sets_one, ast.walk(tree)))}
    assert found == {"judge.verdict"}


def modules_loaded_by(*words):
    script = f"""import atexit, sys, mneme.cli
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
sys.argv[1:] = {list(map(str, words))!r}
mneme.cli.main()"""
    loaded = run(sys.executable, "-c", script).stderr.split()
    return {name.removeprefix("mneme.") + "." for name in loaded if name.startswith("mneme.")}


def test_a_replay_loads_nothing_of_the_worker_in_the_callers_process():
    loaded = modules_loaded_by("replay", "-rdb", FIXTURES / "chunked")
    assert "judge.session." in loaded
    assert [name for name in loaded if name.startswith(WORKERS_SIDE)] == []


@pytest.mark.parametrize("command", ["list", "inspect"])
def test_listing_records_loads_no_compiler_or_replay_code(command):
    layers = {name.split(".")[0] for name in modules_loaded_by(command, FIXTURES / "cuda")}
    assert "records" in layers
    assert not layers & {"model", "building", "planning", "devices", "worker", "judge", "export"}


def test_no_module_uses_anothers_private_members():
    for module, tree in MODULES.items():
        if module == "recording.inside_python":  # It uses PyTorch's, and nothing of Mneme.
            assert not list(imports_of(tree))
            continue
        nodes = list(ast.walk(tree))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        private = {node.attr for node in attributes if re.match("_[a-z]", node.attr)}
        assert private - own <= {"_exit", "_fields", "_replace"}, module  # Those are Python's.
        assert not [name for name in imports_of(tree) if re.search(r"\._", name)], module


def test_only_the_tables_name_a_vendor():
    def names_one(tree):
        return any(
            isinstance(node, ast.Constant) and node.value in DETAILS for node in ast.walk(tree)
        )

    found = {module for module, tree in MODULES.items() if names_one(tree)}
    # Triton has the same name for its own backend, and the linker for the driver.
    namesakes = {"building.triton_helper", "building.launcher_link"}
    assert found == {"records.details", "devices.vendors", *namesakes}


def test_each_vendor_is_in_every_table():
    assert set(VENDORS) == set(DETAILS) == {kind.vendor for kind in KINDS.values()}
    for vendor in VENDORS.values():
        assert all(map(pkgutil.resolve_name, filter(None, (vendor.device, vendor.early_start))))
        assert (ROOT / "cpp" / "export" / vendor.export_target).is_file()


@needs("nanobind")
def test_the_extensions_stub_is_what_nanobind_generates():
    """docs/dev/testing.md has the command that writes it."""
    from nanobind.stubgen import StubGen

    def declarations(text):
        tree = ast.parse(re.sub(r'(?s)""".*?"""', "...", text))
        return {node.name: ast.dump(node) for node in tree.body if hasattr(node, "name")}

    generator = StubGen(_core)
    generator.put(_core)
    assert declarations((PACKAGE / "_core.pyi").read_text()) == declarations(generator.get())


def test_every_public_name_imports_without_the_driver():
    script = "import sys; from mneme import *; print([m for m in sys.modules if 'cuda' in m])"
    assert run(sys.executable, "-c", script).stdout == "[]\n"
    assert all(getattr(mneme, name).__name__ == name for name in mneme.__all__)


def test_a_replay_can_start_its_worker_before_it_imports_numpy():
    script = "import sys, mneme.cli, mneme.judge.spawning; print('numpy' in sys.modules)"
    assert run(sys.executable, "-c", script).stdout == "False\n"


def test_every_finding_has_its_words():
    words = (PACKAGE / "report" / "sentences.py").read_text()
    codes = (code for kind in FindingCode.__subclasses__() for code in kind)
    named = (f"{type(code).__name__}.{code.name}" for code in codes if code not in DIFFERENCES)
    assert [name for name in named if not re.search(rf"{name}\b", words)] == []
