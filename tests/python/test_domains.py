"""Harder problems and domains, on the host vendor."""

import pytest

from domain_suite import DomainSuite
from replacement_suite import run_with
from variant_suite import OnHost


class TestOnHost(OnHost, DomainSuite):
    CASES = ("sizes",)

    @pytest.mark.parametrize(
        ("assumed", "replaced"),
        [
            ("next_power_of_2(n) == n", 6),
            ("n & (n - 1) == 0 or n >> 4 < 1", 8),
            ("min(n, 300) // 100 == 3 and (n | 1) != 65535", 12),
            ("cdiv(n, 256) * 256 - n < 2 ** 1 if n > 9 else max(n, 2) == 2", 9),
        ],
    )
    def test_the_recorder_gives_a_formula_the_value_that_python_does(
        self, program, bland, assumed, replaced
    ):
        self.replay(bland["scale"], 1, "--assume", assumed, "--save", "fast")
        assert f"replaced {replaced} of 23 launches" in run_with("fast", program, "sizes").stderr
