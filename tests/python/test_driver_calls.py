"""Each call of cuda.h that allocates, frees, writes or launches has a row, or a reason for none."""

import re

import pytest

from mneme._support.installation import toolkits
from support import ROOT

MATTERS = (
    "Alloc|Free|Map|Unmap|Register|Unregister|Import|Ipc|Memcpy|Memset|Decompress|Discard|Launch"
    "|WriteValue|WaitValue|MemOp|BeginCapture|EndCapture|GraphExec|Instantiate|Load|Unload"
    "|CtxDestroy|CtxDetach|CtxRe"
)
NEEDS_NO_ROW = {
    "It changes no memory.": (
        r"\w*(Get[A-Z]|IsLoaded|RetainAllocationHandle|CtxRetain|CtxRecordEvent|PersistingL2)\w*"
    ),
    "It concerns no memory that a kernel can point to.": (
        r"\w*(Semaphore|EventHandle|Notification|Callback|AddressFree|PoolImportFrom)\w*"
    ),
    "A tensor map is a value, whose address is found as any other is.": r"cuTensorMap\w+",
    "A graph is read when it is instantiated or updated.": (
        r"cuGraph(Add\w+Node|\w+NodeSetParams)\w*"
    ),
    "The hazards name arrays and memory that only the driver knows.": (
        r"cuGraphics\w+|\w*ExternalMemory\w*|cuMemMapArrayAsync\w*"
    ),
    "A kernel's code is found when it is launched.": "cuFuncLoad",
}


def test_no_call_is_overlooked():
    headers = [each / "include" for each in (ROOT / "build/cuda/nvidia/cu13", *toolkits())]
    found = [each for each in headers if (each / "cupti_driver_cbid.h").exists()]
    if not found:
        pytest.skip("CUPTI's headers are not installed")
    ids = set(re.findall(r"CBID_(cu\w+)\s*=", (found[0] / "cupti_driver_cbid.h").read_text()))
    cuda = (found[0] / "cuda.h").read_text()
    if "#define CUDA_VERSION 13000" not in cuda:
        pytest.skip("these are not the headers that Mneme is built with")

    watched = set()
    for path in ROOT.glob("cpp/recorder/cuda/calls/*Calls.cpp"):
        for form, name in re.findall(r"MNEME_(\w+)\((cu\w+)", path.read_text()):
            watched |= {name, f"{name}_{form.lower()}"}
    declared = set(re.findall(r"\bcu[A-Z]\w+", cuda))
    calls = {name for name in ids if re.sub("_pt[ds][sz]$", "", name) in declared}
    # These have 32-bit sizes, and cuda.h has called their successors since CUDA 3.2.
    ancient = {name for name in calls if re.match("cuMem(Alloc|Free|cpy|set)", name)}
    ancient = {name for name in ancient if f"{name}_v2" in watched}
    wanting = {name for name in calls - ancient if re.search(MATTERS, name)}
    assert len(wanting & watched) > 150
    excused = "|".join(NEEDS_NO_ROW.values())
    updates = {name for name in wanting if re.match(r"cuGraphExec(?!Get|Batch|External)", name)}
    assert updates <= watched
    assert sorted(name for name in wanting - watched if not re.fullmatch(excused, name)) == []
