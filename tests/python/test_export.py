"""Exports, on the host vendor. variant_suite.py has those that each vendor runs."""

import numpy as np
import pytest

import mneme
from privacy_suite import PrivacySuite
from snapshot_files import write_llnl_record
from support import editing, errors_of, instances, only_kernel, record, run, run_mneme, tool
from variant_suite import OnHost


def test_the_folder_judges_as_replay_does(app, records, tmp_path):
    record(records, [app, "moody", "0.01"])
    strict = tmp_path / "policy.yaml"
    strict.write_text("Tags: {x: {Threshold: 0}}")
    folder = tmp_path / "loose"
    run_mneme("export", "-rdb", records, folder)
    run_mneme("export", "-rdb", records, "--compare-policy", strict, tmp_path / "strict")
    run(tool("make"), "-C", folder)
    for does, status, printed in [
        ("drift", 0, "verified"),
        ("nothing", 1, "has 64 bad elements"),
        ("overrun", 1, "memory outside the buffers"),
    ]:
        assert printed in run(folder / "replay", env={"KERNEL_DOES": does}, status=status).stdout

    program = (folder / "replay").rename(tmp_path / "strict" / "replay")
    assert "first at offset 12" in run(program, env={"KERNEL_DOES": "drift"}, status=1).stdout
    manifest = program.with_name("launch.txt")
    text = manifest.read_text()
    manifest.write_text('doubt "it writes a surface"\n' + text)
    assert "it cannot be verified: it writes a surface" in run(program, status=1).stdout
    manifest.write_text(text[: text.rindex("memory")])
    assert "launch.txt is missing or damaged" in run(program, status=2).stdout


def test_arrays_are_named_and_typed_by_their_annotations(app, records, tmp_path):
    record(records, [app, "moody", "0.01"])
    run_mneme("export", "-rdb", records, "--all-memory", tmp_path / "a.npz")
    arrays = np.load(tmp_path / "a.npz")
    assert (arrays["after_x"].dtype, arrays["after_x"][0], arrays["before_x"][0]) == ("f4", 2, 1)
    assert arrays["before_global_calls"].view(np.int32)[0] == 41


def test_of_llnls_records_only_the_arrays(records, tmp_path):
    path = write_llnl_record(records)
    assert "only its arrays" in run_mneme("export", "-rdb", path, tmp_path / "f", status=2).stderr
    run_mneme("export", "-rdb", path, tmp_path / "a.npz")
    assert np.load(tmp_path / "a.npz")["after_0x7000"].tobytes() == b"ABCD"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.npz", "records"]


def test_nothing_is_overwritten(app, records, tmp_path):
    record(records, [app, "moody"])
    (tmp_path / "a.npz").write_text("mine")
    for destination in (tmp_path / "a.npz", tmp_path):
        assert (
            "already exists" in run_mneme("export", "-rdb", records, destination, status=2).stderr
        )
    assert (tmp_path / "a.npz").read_text() == "mine"


@pytest.mark.parametrize("way", ["path", "link"])
def test_a_record_cannot_make_it_copy_another_file(app, records, tmp_path, way):
    record(records, [app, "moody"])
    (tmp_path / "secret").write_text("secret")
    (records / "link").symlink_to(tmp_path / "secret")
    with editing(only_kernel(records).path) as (kernel, _):
        kernel["PTX"] = "../secret" if way == "path" else "link"
    done = run_mneme("export", "-rdb", records, tmp_path / "out", status=2)
    assert "outside its directory" in done.stderr
    assert not (tmp_path / "out").exists()


class TestPrivacyOnHost(OnHost, PrivacySuite):
    pass


def test_python_exports_copies_moves_and_cleans(fresh, tmp_path):
    instance, copied, moved = fresh["relax"], tmp_path / "copied", tmp_path / "moved"
    arrays = np.load(mneme.export_instance(instance, tmp_path / "launch.npz"))
    assert (arrays[f"after_{instance.arguments[1].name}"] == instance.after("arg1")).all()
    with pytest.raises(mneme.InputError, match="exists"):
        mneme.export_instance(instance, tmp_path / "launch.npz")
    assert mneme.copy_records(instance.kernel.path, copied) == 1
    assert mneme.move_records([copied], str(moved)) == 1
    assert (list(copied.iterdir()), errors_of(instances(moved))) == ([], [""])
    assert mneme.clean_records(moved) == 1
    assert list(moved.iterdir()) == []
