"""Launchers, and the other ways to give a variant, on the host vendor."""

import time

import numpy as np
import pytest

import mneme
from launcher_suite import GivingSuite, LauncherSuite
from support import build_flags, run
from variant_suite import OnHost


class TestOnHost(OnHost, LauncherSuite):
    @staticmethod
    def compiler():
        return "c++", "-std=c++20", *build_flags()[0]

    def compile_library(self, source, *flags):
        run(*self.compiler(), "-fPIC", "-xc++", source, "-xnone", *flags, *build_flags()[1])

    def test_it_sees_the_programs_globals(self, program, recorded):
        kernel = """int gain; KERNEL scale(INDEX const int *x, int *y, int n, int *witness) {
          if (THREAD < n) y[THREAD] = gain * x[THREAD]; if (THREAD == 0) ++*witness; }"""
        variant = self.launcher("LAUNCH(scale, n, x, y, n, witness);", kernel)
        self.expect(self.save(recorded("global"), variant), program, "global", 10)

    def test_kernels_whose_threads_race_are_refused(self, recorded):
        kernel = """KERNEL both(INDEX const int *x, int *t, int *y, int n) {
          const int i = THREAD; if (i >= n) return;
          if (i == 0) t[0] = 2 * x[0];
          y[i] = (x[i] + (i == n - 1 ? t[0] : 2 * x[i + 1])) % 1009; }"""
        variant = self.launcher("int *t = TAKE(1); LAUNCH(both, n, x, t, y, n); GIVE(t);", kernel)
        assert self.judge(recorded("loop"), variant).checks["races"] == "failed"


class TestGivingOnHost(OnHost, GivingSuite):
    def test_a_function_gets_scratch_as_an_array(self, recorded):
        def blend(x, y, n, doubled):
            doubled[:n] += 2 * np.roll(x[:n], -1)
            y[:n] = np.fmod(x[:n] + doubled[:n], 1009)

        results = (
            self.judge(recorded("loop"), mneme.Variant(blend, args=f"x, y, n, {kind}(4 * n, i32)"))
            for kind in ("zeros", "scratch")
        )
        assert [each.status for each in results] == ["verified", "failed_verification"]

    def test_a_refusal_that_no_option_lifts_comes_before_that_of_slowness(self, recorded):
        def blend(x, y, n):
            time.sleep(0.005)
            y[:n] = np.fmod(x[:n] + 2 * np.roll(x[:n], -1), 1009)

        with (
            mneme.Replayer(recorded("loop"), ignore="witness") as replayer,
            pytest.raises(mneme.InputError, match="it is a Python function"),
        ):
            replayer.run(blend, iterations=5, save="slow")
