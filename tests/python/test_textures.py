"""What needs no GPU of a record with a texture and a surface, which is tests/fixtures/textures."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

import mneme
from mneme.binary.signature.model import CType, pointer_to
from mneme.errors import UnfitError
from mneme.planning.matching import match
from mneme.planning.values import Declared, RecordedValues
from mneme.records.model import launch_of
from mneme.replacement.store import open_replacement, write_replacement
from mneme.rules.policy import ComparePolicy
from mneme.running.instructions import instructions_for, targets_of
from support import FIXTURES, copy_fixture, editing, instances, only_kernel, run_mneme

POINTER = Declared("", pointer_to(CType("float")), 8)
HANDLE = Declared("", None, 8)


@pytest.fixture
def stored(records):
    return copy_fixture("textures", records)


def test_texels_are_places_with_types_and_survive_a_move(stored, tmp_path):
    run_mneme("move", stored, tmp_path / "new")
    (instance,) = instances(tmp_path / "new")
    assert instance.before("arg0").tolist() == instance.before("texture1").tolist() == [*range(8)]
    assert instance.after("arg1").tolist() == [n / 2 for n in range(8)]
    assert [each.array.written for each in instance.arguments] == [False, True]


def test_inspect_describes_each(stored):
    shown = run_mneme("inspect", stored, "--format", "table").stdout
    assert "texture: 8 texels of f32 in linear memory" in shown
    assert "surface: 4 x 2 texels of f32 in an array" in shown
    (kernel,) = json.loads(run_mneme("inspect", stored).stdout)
    assert [each["value"] for each in kernel["instances"][0]["textures"]] == [1, 2]


def test_export_writes_the_texels_but_no_folder(stored, tmp_path):
    refusal = run_mneme("export", "-rdb", stored, tmp_path / "folder", status=2).stderr
    assert "uses textures or surfaces" in refusal
    run_mneme("export", "-rdb", stored, "--all-memory", tmp_path / "all.npz")
    assert np.load(tmp_path / "all.npz")["after_arg1"].tolist() == [n / 2 for n in range(8)]


def test_a_pointer_may_stand_for_linear_memory_but_not_for_an_array(stored):
    recorded = RecordedValues(launch_of(instances(stored)[0]), ComparePolicy())
    found = match([POINTER, HANDLE], None, recorded)
    assert [each.name for each in found.values] == ["arg0.data", "arg1"]
    with pytest.raises(UnfitError, match="no pointer leads to the texels of a CUDA array"):
        match([HANDLE, POINTER], None, recorded)


@pytest.mark.parametrize("damage", [{"Size": 36}, {"Level": 1}, {"Handle": 0}, {"Kind": "other"}])
def test_a_damaged_description_is_named(stored, damage):
    with editing(only_kernel(stored).path) as (_, instance):
        instance["Textures"][1] |= damage
    with pytest.raises(mneme.RecordError, match=r"is damaged.*Textures\[1\]"):
        mneme.open_records(stored)


def test_a_stored_replacement_watches_both_and_takes_the_texels():
    manifest = open_replacement(FIXTURES / "replacement_4").manifest
    (case,) = manifest.cases
    assert (manifest.version, [each.argument for each in case.original.textures]) == (4, [2, 3])
    assert [type(each).__name__ for each in case.pieces] == ["Texels", "Copied"]


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_a_launch_is_left_alone_if_a_handle_cannot_be_read(tmp_path, is_in_memory):
    stored = FIXTURES / "replacement_4"
    (case,) = open_replacement(stored).manifest.cases
    first, second = case.original.textures
    textures = first, replace(second, handle=2) if is_in_memory else second
    case = replace(case, original=replace(case.original, textures=textures))
    code = {each.name: each.read_bytes() for each in (stored / "code").iterdir()}
    write_replacement(tmp_path / "fast", [case], code)
    (target,) = targets_of([open_replacement(tmp_path / "fast")])
    (told,) = instructions_for(target, 0, tmp_path)["cases"]
    assert ("lies in an array" in told["obstacle"]) if is_in_memory else told["obstacle"] is None
