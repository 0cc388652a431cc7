"""What must hold on every vendor of other signatures, of expressions and of Python functions.

A test class combines EditSuite with OnHost or OnGpu. Its records name their parameters.
"""

import json

import pytest

import mneme
from support import replay, run_mneme
from variant_suite import COUNT, RIGHT, Vendor, relax

QUICK = {"iterations": 1}
SWAPPED = "float *out, const float *in, int n"
#: The body of a function, and what is said of it.
FUNCTIONS = {
    "right": ("y[:n] = 2 * x[:n] + 1", "verified", ""),
    "empty": ("pass", "failed_verification", "with the outputs poisoned, out differs in 40,000"),
    "short": ("y[: n - 1] = 2 * x[: n - 1] + 1", "failed_verification", "out[39999] is nan"),
    "into its input": ("y[:n] = 2 * x[:n] + 1; x[9] = 0", "failed_verification", "in[9] is 0"),
    "remembering": (
        "y[:n] = kept.setdefault(0, 2 * x[:n] + 1)",
        "failed_verification",
        "but differs when in has other values",
    ),
    "raising": ("y[n * n] = 1", "runtime_error", "the function raised IndexError"),
    "exiting": ("raise SystemExit(3)", "runtime_error", "the function raised SystemExit: 3"),
}


class EditSuite(Vendor):
    def function(self, body, parameters="x, y, n", **options):
        arrays = "x, y = view(x), view(y)" * parameters.startswith("x, y")
        source = f"{self.VIEW}\nkept = {{}}\ndef edit({parameters}):\n    {arrays}\n    {body}\n"
        return mneme.Variant("edited.py:edit", source=source, **options)

    def test_parameters_are_matched_by_name_and_numbers_are_converted(self, replayer):
        source = relax(RIGHT.replace("1", "ONE"), "long n, float *out, const float *in")
        right, wrong = (
            replayer.run(self.variant(source, defines={"ONE": n}), **QUICK) for n in (1, 2)
        )
        assert (right.status, wrong.status) == ("verified", "failed_verification")
        assert "its parameters are matched by name, and get n, out, in" in right.notes
        as_float = replayer.run(
            self.variant(relax(RIGHT, "const float *in, float *out, float n")), **QUICK
        )
        assert (as_float.status, as_float.warnings) == ("verified", [])

    def test_names_in_another_order_go_by_name_and_else_by_position(self, replayer):
        by_name = replayer.run(self.variant(relax(RIGHT, SWAPPED)), **QUICK)
        assert by_name.verified
        assert "the program's launch must pass them in that order" in by_name.warnings[0]
        misnamed = relax("if (i < n) in[i] = 2 * out[i] + 1;", "const float *out, float *in, int n")
        by_position = replayer.run(self.variant(misnamed), **QUICK)
        assert by_position.verified
        assert "in the recorded order, and not as its names suggest" in by_position.warnings[0]

    def test_args_gives_places_and_numbers(self, replayer):
        source = relax(
            "if (i < m) y[i] = a * x[i] + 1;", "unsigned long m, float a, float *y, float *x"
        )
        statuses = [
            replayer.run(self.variant(source, args=args), **QUICK).status
            for args in ("n, 2.0f, out, arg0", [COUNT, 2, "arg1", "in"], "n,3,out,in", "n,2,in,out")
        ]
        assert statuses == ["verified"] * 2 + ["failed_verification"] * 2
        for args, error in {
            "n,2,out": "--args gives 3, and the variant takes 4 parameters",
            "n,2,out,inn": "'inn' is neither a number nor a place; the places are in, out, n",
            "1.5,2,out,in": "parameter 0, unsigned long m, cannot take 1.5",
            "-1,2,out,in": "cannot take -1",
            "n,out,out,in": "parameter 1, float a, cannot take out",
            "n,2,n,in": "parameter 2, float* y, cannot take n",
        }.items():
            result = replayer.run(self.variant(source, args=args))
            assert result.status == "invalid_config"
            assert error in result.error

    def test_a_misfit_shows_both_signatures(self, settled, saved):
        path = saved(relax("", "const float *x, float *out"))
        done = run_mneme(
            "replay", "-rdb", settled["relax"].kernel.path, "--variant", path, status=2
        )
        first, *table = (" ".join(line.split()) for line in done.stderr.splitlines())
        assert "takes 2 parameters, and the record has 3; no recorded argument is named x" in first
        assert table == [
            "Recorded Variant",
            "0 const float* in const float* x",
            "1 float* out float* out",
            "2 int n = 40000",
        ]

    def test_the_launch_is_an_expression_over_arguments_and_macros(self, settled, saved):
        source = "#define WARP 32\n#define WIDTH (WARP * TIMES)\n" + relax(RIGHT)
        flags = "-rdb", settled["relax"].kernel.path, "--variant", saved(source), "-DTIMES=2"
        done = run_mneme("replay", *flags, "--block", "WIDTH", "--grid", "cdiv(n, blockDim.x)")
        config = json.loads(done.stdout)["Replay-config"]
        assert (config["grid"]["x"], config["block"]["x"]) == (625, 64)
        replay(*flags[1:], "--grid", "n / 256", status=1)

    @pytest.mark.parametrize("fault", FUNCTIONS)
    def test_a_function_meets_the_checks(self, replayer, fault):
        body, status, error = FUNCTIONS[fault]
        result = replayer.run(self.function(body), **QUICK)
        assert result.status == status
        assert error in result.error
        assert (result.speedup is not None) == result.verified
        assert ('edited.py", line' in result.compile_log) == (status == "runtime_error")

    def test_a_function_takes_names_keywords_and_args(self, replayer):
        body = "view(out)[:n] = scale * view(source)[:n] + offset"
        parameters = "n, out, source, scale=3, *, offset=1"
        statuses = [
            replayer.run(self.function(body, parameters, **options), **QUICK).status
            for options in (
                {"args": "n,out,in", "defines": {"scale": "2"}},
                {"args": "n,out,in,2"},
                {"args": "n,out,in"},
                {"args": "n,out,in", "defines": {"colour": 1}},
            )
        ]
        assert statuses == ["verified", "verified", "failed_verification", "invalid_config"]
        returning = replayer.run(self.function("return 2 * x + 1"), **QUICK)
        assert "it must write its outputs in place" in returning.notes[0]

    def test_a_function_is_passed_with_what_it_closes_over(self, replayer):
        namespace = {}
        exec(self.VIEW, namespace)
        view = namespace["view"]

        def with_offset(offset):
            def edit(x, y, n):
                view(y)[:n] = 2 * view(x)[:n] + offset

            return edit

        right, wrong = (replayer.run(with_offset(offset), **QUICK) for offset in (1, 2))
        assert (right.status, wrong.status) == ("verified", "failed_verification")

    def test_an_edit_of_a_module_that_it_imports_is_seen(self, replayer, tmp_path):
        (tmp_path / "edited.py").write_text(
            f"{self.VIEW}\nfrom numbers_of_edit import ONE\n"
            "def edit(x, y, n):\n    view(y)[:n] = 2 * view(x)[:n] + ONE\n",
            "utf-8-sig",
            newline="\r\n",
        )
        for one in (1, 2, 1):
            (tmp_path / "numbers_of_edit.py").write_text(f"ONE = {one}")
            assert replayer.run(tmp_path / "edited.py", **QUICK).verified == (one == 1)
