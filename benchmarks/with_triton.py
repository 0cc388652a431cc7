"""The benchmarks of Triton variants. Every run has empty caches, both Triton's and Mneme's."""

import importlib.util
import json
import os
import statistics
import sys
import time
import uuid
from collections.abc import Iterator

from harness import HERE, MNEME, Bench, Row, timed

import mneme
from mneme._support.text import format_time

SCRIPT = HERE / "triton_kernels.py"
RULES = {"rtol": 1.6e-2, "atol": 1e-2}
EDITS = 7
#: A winner counts as fast as another within this factor, as a speed-up counts as a tie.
AS_FAST = 1.01


def _fresh_caches(bench: Bench) -> dict[str, str]:
    root = bench.directory.with_name(uuid.uuid4().hex)
    return {"TRITON_CACHE_DIR": str(root / "triton"), "MNEME_CACHE_DIR": str(root / "mneme")}


def _first_json(output: str) -> dict:
    return json.JSONDecoder().raw_decode(output[output.index("{") :])[0]


def _compile_seconds(path, name: str) -> float:
    """In this process, for the same types and constants."""
    import triton
    from triton.backends.compiler import GPUTarget

    specification = importlib.util.spec_from_file_location("edited", path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    types = {"x": "*bf16", "y": "*bf16", "n": "i32", "block": "constexpr"}
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(3)}
    source = triton.compiler.ASTSource(getattr(module, name), types, {"block": 128}, aligned)
    major, minor = module.torch.cuda.get_device_capability()
    start = time.perf_counter()
    triton.compile(source, GPUTarget("cuda", 10 * major + minor, 32), {"num_warps": 2})
    return time.perf_counter() - start


def _edits(bench: Bench, instance: mneme.Instance) -> Row:
    def edit():
        """No cache has its source, and it computes the same."""
        path = bench.directory / f"edit_{uuid.uuid4().hex}.py"
        path.write_text(SCRIPT.read_text().replace("1e-6", f"(1e-6 + 0 * {time.time_ns()})"))
        return path

    ours, theirs = [], []
    with mneme.Replayer(instance, **RULES) as replayer:
        for _ in range(EDITS + 1):
            path, start = edit(), time.perf_counter()
            if not (result := replayer.run(f"{path}:normalise")).verified:
                raise SystemExit(f"An edit is not verified: {result.error}")
            ours.append(time.perf_counter() - start)
            theirs.append(_compile_seconds(edit(), "normalise"))
    verdict, compiling = statistics.median(ours[1:]), statistics.median(theirs[1:])
    work, beside = "A Triton edit in a warm replayer", f"Triton compiles it in {timed(compiling)}"
    return Row(work, timed(verdict), beside, "1 s more", verdict <= compiling + 1)


def _searches(bench: Bench, instance: mneme.Instance, space: dict) -> Iterator[Row]:
    name, variant = instance.kernel.name, f"{SCRIPT}:{instance.kernel.name}"
    flags = [f"--{rule}={value}" for rule, value in RULES.items()]
    flags += [f"--param={axis}={','.join(map(str, values))}" for axis, values in space.items()]

    def tune():
        command = *MNEME, "tune", "-rdb", instance.kernel.path, "--variant", variant, *flags
        results = "--results-dir", bench.directory.with_name(uuid.uuid4().hex)
        return bench.run(*command, *results, env=_fresh_caches(bench), keep=True)

    def autotune():
        command = sys.executable, SCRIPT, name, "autotune"
        return bench.run(*command, env=_fresh_caches(bench), keep=True)

    ours, theirs = bench.interleaved(tune, autotune)
    own = statistics.median(run.seconds for run in ours)
    other = statistics.median(_first_json(run.output)["seconds"] for run in theirs)
    whole = statistics.median(run.seconds for run in theirs)
    beside = f"`triton.autotune` {timed(other)}, in a script of {timed(whole)}"
    yield Row(
        f"`{name}`: 24 configurations, the whole command",
        timed(own),
        beside,
        "No more",
        own <= other,
    )

    with mneme.Replayer(instance, **RULES) as replayer:

        def time_of(defines):
            return replayer.run(mneme.Variant(variant, defines=defines), max_time=0.3).median_time

        own = statistics.median(time_of(_first_json(r.output)["best"]["params"]) for r in ours)
        other = statistics.median(time_of(_first_json(r.output)["best"]) for r in theirs)
    beside = f"That of `triton.autotune` {format_time(other)}"
    yield Row("Its winner, verified", format_time(own), beside, "As fast", own <= AS_FAST * other)


def triton_variants(bench: Bench) -> Iterator[Row]:
    os.environ["TRITON_CACHE_DIR"] = _fresh_caches(bench)["TRITON_CACHE_DIR"]
    for name in ("normalise", "product") if importlib.util.find_spec("triton") else ():
        space = _first_json(bench.record([sys.executable, SCRIPT, name], only=f"^{name}$").output)
        instance = mneme.open_records(bench.directory)[0].instances[0]
        if name == "normalise":
            yield _edits(bench, instance)
        yield from _searches(bench, instance, space)
