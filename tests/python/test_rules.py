"""Arguments, tolerances and explanations, on the host vendor."""

import functools

import pytest

from rule_suite import PROGRAMS, RuleSuite
from support import build_flags, run, tool
from variant_suite import OnHost


@pytest.fixture(scope="session")
def build_rules(tmp_path_factory):
    @functools.cache
    def build(debug):
        directory = tmp_path_factory.mktemp("rules")
        cflags, ldflags = build_flags()
        level = {"none": "-g0", "lines": "-g1", "full": "-g"}[debug]
        library = directory / "librules.so"
        options = "-std=c++20", "-O1", "-shared", "-fPIC", *cflags, level
        run(tool("c++"), *options, "-xc++", PROGRAMS / "rules.cu", "-o", library, *ldflags)
        run(tool("c++"), library, "-o", directory / "rules", *ldflags)
        return directory / "rules"

    return build


class TestOnHost(OnHost, RuleSuite):
    #: A macro hides one parameter from the source's declaration, so only DWARF has the names.
    NAMES_FROM = "full"
