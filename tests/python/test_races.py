"""The check `races` on the host vendor, whose threads run in forced orders."""

import pytest

import mneme
from race_suite import RaceSuite
from support import lines_of
from variant_suite import OnHost


class TestOnHost(OnHost, RaceSuite):
    @pytest.mark.parametrize(
        ("kernel", "body", "order"),
        [
            (
                "prefix",
                "y[THREAD] = (THREAD < 256 ? 0 : y[THREAD - 256]) + (x[THREAD & ~255] & 255);",
                "the last threads run ahead of the others",
            ),
            (
                "mirror",
                "static int tile[256]; tile[THREAD % 256] = x[THREAD]; static int count;"
                "if (++count % 256 == 0 && (THREAD + 1) % 256 < 2)"
                "  for (int at = 0; at < 256; ++at) y[(THREAD & ~255) + at] = tile[255 - at];",
                "the threads run in a shuffled order",
            ),
        ],
    )
    def test_a_result_that_depends_on_the_order_of_the_threads_fails(
        self, racing, kernel, body, order
    ):
        variant = self.edit(kernel, body)
        (result,), (waived,) = (
            self.judge(racing[kernel], variant, skip_checks=each) for each in ((), "races")
        )
        assert (result.status, result.checks["races"]) == ("failed_verification", "failed")
        assert lines_of(result.error)[0] == f"it matches the record, but differs when {order}"
        assert "so it has a race" in result.error
        assert waived.error == ""

    def test_orders_that_change_the_recorded_kernels_result_are_left_out(self, racing):
        with mneme.Replayer(racing["restart"]) as replayer:
            result = replayer.run(None, mneme.Config(block=128, grid=2), iterations=1)
        assert result.error == ""
        assert result.checks["races"].startswith("passed, but for forced orders")
