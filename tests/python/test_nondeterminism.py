"""What replay says of a kernel that disagrees with itself."""

import json

import pytest

import mneme
from rule_suite import PROGRAMS
from support import build_for_host, instances, record, replay, run_mneme
from variant_suite import OnHost

JITTER = {"KERNEL_DOES": "jitter"}


@pytest.fixture
def jittery(app, records):
    record(records, [app, "moody"], env=JITTER)
    return records


def with_policy(result, directory):
    """The options that use the policy which a result suggests."""
    path = directory / "policy.json"
    path.write_text(json.dumps(result["nondeterminism"]["policy"]))
    return "--compare-policy", path


def test_it_is_named_with_its_spread_and_a_policy_that_covers_only_that(jittery, tmp_path):
    (result,) = replay(jittery, env=JITTER, status=1)
    assert not result["verified"]
    assert result["error"].startswith("nondeterministic: 16 launches from the same inputs differ")
    assert "compare policy would cover that" in result["error"]
    (noisy,) = result["nondeterminism"]["ranges"]
    x = int.from_bytes(instances(jittery)[0].prologue.args[0], "little")
    assert (noisy["address"], noisy["size"], noisy["dtype"]) == (hex(x), 256, "f32")
    assert noisy["spread"] == pytest.approx(7e-6, rel=0.05)

    assert list(result["nondeterminism"]["policy"]["Arguments"]) == ["x"]
    for flags in (with_policy(result, tmp_path), result["mismatch"]["options"]):
        assert replay(jittery, *flags, env=JITTER)[0]["verified"]
        for does in ("drift", "jitter and miscount", "nothing"):
            replay(jittery, *flags, env={"KERNEL_DOES": does}, status=1)


def test_the_table_prints_the_policy_as_a_file(jittery, tmp_path):
    table = run_mneme("replay", "-rdb", jittery, "--format", "table", env=JITTER, status=1).stdout
    policy = tmp_path / "policy.yaml"
    policy.write_text(table[table.index("# For --compare-policy") :])
    assert replay(jittery, "--compare-policy", policy, env=JITTER)[0]["verified"]


def test_noise_does_not_excuse_a_steady_error_beside_it(jittery):
    (result,) = replay(jittery, env={"KERNEL_DOES": "jitter and miscount"}, status=1)
    assert "the record differs by more than that explains" in result["error"]
    assert not result["nondeterminism"]["explains_mismatch"]
    assert list(result["nondeterminism"]["policy"]["Arguments"]) == ["x"]
    assert result["mismatch"]["options"] == []


@pytest.mark.parametrize("does", ["drift", "overread", "overrun"])
def test_a_kernel_that_is_always_wrong_in_the_same_way_is_not_called_so(app, records, does):
    record(records, [app, "moody"])
    (result,) = replay(records, env={"KERNEL_DOES": does}, status=1)
    assert result["nondeterminism"] is None
    assert "nondeterministic" not in result["error"]


def test_one_odd_launch_among_many_counts(app, records):
    record(records, [app, "moody"])
    (result,) = replay(records, env={"KERNEL_DOES": "drift late"}, status=1)
    assert result["nondeterminism"]["ranges"][0]["spread"] == pytest.approx(1e-3, rel=0.01)


def test_noise_beyond_rounding_gets_a_policy_that_a_wrong_result_fails(app, records, tmp_path):
    record(records, [app, "moody"])
    noisy = {"KERNEL_DOES": "drift late"}
    (result,) = replay(records, env=noisy, status=1)
    assert [each["cause"] for each in result["mismatch"]["arrays"]] == ["noise"]
    flags = with_policy(result, tmp_path)
    assert replay(records, *flags, env=noisy)[0]["verified"]
    (wrong,) = replay(records, *flags, env={"KERNEL_DOES": "nothing"}, status=1)
    assert "x" in [each["name"] for each in wrong["mismatch"]["arrays"]]


def test_a_record_far_outside_the_spread_is_not_covered(app, records):
    record(records, [app, "moody"], env={"KERNEL_DOES": "drift"})
    (result,) = replay(records, env=JITTER, status=1)
    assert "the record differs by more than that explains" in result["error"]
    assert (result["nondeterminism"]["policy"], result["mismatch"]["options"]) == (None, [])


def test_a_tolerance_that_is_too_tight_keeps_its_type(app, records):
    record(records, [app, "moody", "1e-7"], env=JITTER)
    (result,) = replay(records, env=JITTER, status=1)
    (noisy,) = result["nondeterminism"]["ranges"]
    assert noisy["label"] == "x"
    assert (noisy["size"], noisy["dtype"], noisy["threshold"]) == (256, "f32", 3e-5)


def test_large_parts_of_one_array_get_one_rule(app, records, tmp_path):
    record(records, [app, "large_jitter"])
    (result,) = replay(records, status=1)
    (noisy,) = result["nondeterminism"]["ranges"]
    assert (noisy["place"], noisy["size"], noisy["dtype"]) == ("x", 12 << 20, "f32")
    assert result["nondeterminism"]["explains_mismatch"]
    assert replay(records, *with_policy(result, tmp_path))[0]["verified"]


def test_an_array_that_no_place_names_gets_a_rule_by_its_address(app, records, tmp_path):
    record(records, [app, "distant_jitter"])
    (result,) = replay(records, status=1)
    policy = result["nondeterminism"]["policy"]
    assert (policy["Arguments"], len(policy["Addresses"])) == ({}, 1)
    assert replay(records, *with_policy(result, tmp_path))[0]["verified"]


def test_noise_beyond_what_the_record_shows_as_written_takes_the_tolerance(app, records):
    record(records, [app, "moody"], env={"KERNEL_DOES": "nothing"}, status=None)
    flags = "--rtol", "1e-4"
    assert replay(records, *flags, env={"KERNEL_DOES": "only jitter"})[0]["verified"]
    replay(records, *flags, status=1)


def test_the_variation_of_an_edit_excuses_no_more_than_rounding(app, records):
    record(records, [app, "moody"])
    source = """#include <random>
        KERNEL moody(INDEX float *x, int *counts) {
          for (int i = 0; i < 64; ++i) x[i] += 1 + NOISE * (std::random_device()() % 4);
          ++*counts; }"""
    with mneme.Replayer(instances(records)[0]) as replayer:
        rounding, race = (
            replayer.run(OnHost().variant(source, defines={"NOISE": each})) for each in (1e-6, 1e-2)
        )
    assert rounding.mismatch.options == ["--rounding"]
    assert (race.mismatch.options, race.nondeterminism.policy) == ([], None)


#: A few elements are sums of many terms in any order. The others are copies, and some are tiny.
SHUFFLED = """#include <algorithm>
#include <numeric>
#include <random>
#include "vendor_macros.cuh"
constexpr int Count = 32768;
#include "launching.hpp"
KERNEL scatter(INDEX const float *in, float *table) {
  if (THREAD != 0) return;
  std::vector<int> order(Count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(std::random_device()()));
  for (const int i : order) table[i < Count / 2 ? i % 2048 : i] += EDIT == 2 && i == 9 ? 0 : in[i];
}
int main() {
  std::mt19937 bits(1);
  const auto normal = [&](int) { return std::normal_distribution<float>()(bits); };
  launchOver(1, scatter, filled<float>(Count, normal), zeros<float>());
}"""


def test_sums_that_cancel_beside_tiny_copies_are_explained(records, tmp_path):
    (source := tmp_path / "shuffled.cpp").write_text(SHUFFLED)
    record(records, [build_for_host(source, tmp_path, f"-I{PROGRAMS}")])
    (result,) = replay(records, status=1)
    assert result["nondeterminism"]["explains_mismatch"]
    assert result["mismatch"]["options"] == ["--rounding"]
    assert replay(records, *with_policy(result, tmp_path))[0]["verified"]
    edit = "--variant", source, "-I", PROGRAMS, "--rounding", "-it", "1"
    assert replay(records, *edit)[0]["error"] == ""
    replay(records, *edit, "-DEDIT=2", status=1)


def test_an_edit_that_varies_by_rounding_is_said_to(records, tmp_path):
    (source := tmp_path / "ordered.cpp").write_text(SHUFFLED.replace("std::random_device()()", ""))
    record(records, [build_for_host(source, tmp_path, f"-I{PROGRAMS}")])
    source.write_text(SHUFFLED)
    (result,) = replay(records, "--variant", source, "-I", PROGRAMS, status=1)
    assert ", which is rounding" in result["error"]
    assert (result["nondeterminism"]["policy"], result["mismatch"]["options"]) == (
        None,
        ["--rounding"],
    )
