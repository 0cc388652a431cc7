"""Findings, the status that follows from them, and what a user reads of them."""

from dataclasses import replace

import pytest

from mneme.judge.verdict import decide
from mneme.model.finding import Caution, Failure, Hint, Note
from support import lines_of, replay, run_mneme
from variant_suite import RIGHT, OnHost, relax


@pytest.mark.parametrize("code", Failure)
def test_no_failure_is_verified_and_the_baselines_say_nothing_of_a_candidate(code):
    assert decide([Note.STREAMED(), code()]) != "verified"
    assert decide([replace(code(), of_baseline=True)]) == "inconclusive"


def test_other_findings_do_not_change_the_status():
    others = [code() for kind in (Hint, Caution, Note) for code in kind]
    assert decide(others) == "verified"
    assert decide([*others, Failure.FAULT(), Failure.MISMATCH()]) == "runtime_error"


def write(directory, body):
    (path := directory / "edit.cpp").write_text(OnHost.PRELUDE + relax(body))
    return path


def test_a_remedy_is_words_that_make_the_command_pass(fresh, tmp_path):
    path = write(tmp_path, "if (i < n) out[i] = __builtin_nextafterf(2 * in[i] + 1, 0);")
    flags = fresh["relax"].kernel.path, "--variant", path, "-it", "1"
    (result,) = replay(*flags, status=1)
    (found,) = (each for each in result["findings"] if each["severity"] == "error")
    assert (found["code"], found["check"], found["message"]) == ("mismatch", None, result["error"])
    assert found["data"]["array"]["cause"] == "rounding"
    what, where, *_, remedy = lines_of(result["error"])
    assert (" differs in " in what, " was expected" in where) == (True, True)
    assert remedy == f"it would pass with {' '.join(found['remedy'])}"
    (result,) = replay(*flags, *found["remedy"])
    assert [each["code"] for each in result["findings"]] == ["within_noise"]


def test_a_verdict_lists_only_the_buffers_that_are_written_or_wrong(fresh, tmp_path):
    instance = fresh["relax"]
    addresses = {each.name: hex(each.value) for each in instance.arguments}
    for body, status, names in ((RIGHT, 0, [1]), (RIGHT + "*(float *)in = 7;", 1, [0, 1])):
        (result,) = replay(instance.kernel.path, "--variant", write(tmp_path, body), status=status)
        expected = {list(addresses.values())[each] for each in names}
        assert {each["address"] for each in result["buffers"]} == expected


def test_a_source_in_place_of_a_pipeline_points_to_the_option(fresh, tmp_path):
    path = write(tmp_path, RIGHT)
    done = run_mneme("replay", "-rdb", fresh["relax"].kernel.path, path, status=2)
    assert f"--variant {path}" in done.stderr


def test_a_table_says_first_what_is_wrong(fresh, tmp_path):
    flags = "--variant", write(tmp_path, ""), "--format", "table"
    done = run_mneme("replay", "-rdb", fresh["relax"].kernel.path, *flags, status=1)
    verdict, what, where, *_ = lines_of(done.stdout)
    assert verdict.startswith("NOT VERIFIED: relax(")
    assert (" differs in " in what, " was expected" in where) == (True, True)
