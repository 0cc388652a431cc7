"""The benchmarks of whole searches beside Kernel Tuner, and of the check `races`.

`python with_kernel_tuner.py KERNEL N` is Kernel Tuner's side of one search.
"""

import importlib.util
import itertools
import statistics
import sys
import time
import uuid
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import HERE, MNEME, Bench, Row, Run, timed

SOURCE = HERE / "tunable.cu"
WIDTHS, HEIGHTS = (8, 16, 24, 32, 48, 64, 80, 96, 128, 192, 256, 512, 1024), (1, 2, 4, 8, 16, 32)
BLOCKS = [(x, y) for x, y in itertools.product(WIDTHS, HEIGHTS) if x * y <= 1024]
MACROS = {
    "DEPTH": [16, 32, 64, 128],
    "UNROLL": [1, 2, 4, 8],
    "PADDING": [0, 1],
    "TRANSPOSE": [0, 1],
}


def _kernel_tuners_search(kernel: str, n: int) -> None:
    """It checks each configuration's answer against one from numpy."""
    import kernel_tuner

    a, b = np.random.default_rng(0).random((2, n, n), np.float32)
    result, answer = np.zeros((2, n, n), np.float32)
    if kernel == "stencil":
        answer[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) / 4
        arguments, space = (
            [result, a, np.int32(n)],
            {"block_size_x": WIDTHS, "block_size_y": HEIGHTS},
        )
    else:
        answer, arguments = a @ b, [result, a, b]
        space = {"block_size_x": [16], "block_size_y": [16], **MACROS}
    found, _ = kernel_tuner.tune_kernel(
        kernel,
        SOURCE.read_text().partition("#ifndef __CUDACC_RTC__")[0],
        (n, n),
        arguments,
        {name: list(values) for name, values in space.items()},
        restrictions=["block_size_x * block_size_y <= 1024"],
        answer=[answer, None, None],
        atol=1e-2,
        lang="nvcuda",
        quiet=True,
    )
    assert len(found) >= len(BLOCKS)


def _mnemes_search(bench: Bench, flags: list[str]) -> Run:
    """No cache has its code or its footprint."""
    scratch = bench.directory / uuid.uuid4().hex
    command = *MNEME, "tune", "-rdb", bench.directory, "--sampler", "exhaustive", *flags
    environment = {"XDG_CACHE_HOME": str(scratch / "cache")}
    return bench.run(*command, "--results-dir", scratch / "results", env=environment, keep=True)


def beside_kernel_tuner(bench: Bench) -> Iterator[Row]:
    if not importlib.util.find_spec("kernel_tuner"):
        return
    blocks = ["--vary", "block", "--block-sizes", ",".join(f"{x}x{y}" for x, y in BLOCKS)]
    macros = ["--variant", str(SOURCE), "--vary", "none"]
    macros += [f"--param={name}={','.join(map(str, each))}" for name, each in MACROS.items()]
    for work, kernel, n, flags in (
        (f"{len(BLOCKS)} blocks of a 4096² stencil", "stencil", 4096, blocks),
        (f"{len(BLOCKS)} blocks of a 1024² stencil", "stencil", 1024, blocks),
        ("64 sets of macros of a 1024² product", "product", 1024, macros),
    ):
        bench.record([bench.tunable, n], only=kernel)
        cold = {"CUDA_CACHE_DISABLE": "1"}
        theirs = partial(bench.run, sys.executable, __file__, kernel, n, env=cold, keep=True)
        own, other = (
            statistics.median(run.seconds for run in runs)
            for runs in bench.interleaved(partial(_mnemes_search, bench, flags), theirs)
        )
        beside = f"Kernel Tuner {timed(other)}, {other / own:.1f} times as long"
        yield Row(f"A search of {work}", timed(own), beside, "3 times", other >= 3 * own)


def races(bench: Bench) -> Iterator[Row]:
    import mneme

    for work, program, kernel, source, most in (
        ("a small kernel", [bench.kernels], "brief", HERE / "kernels.cu", 0.05),
        ("a 1024² product", [bench.tunable, 64], "product", SOURCE, 0.5),
    ):
        bench.record(program, only=kernel)
        # By the check that is waived. `sanitize` is off anyway, so that run has all the others.
        seconds: dict[str, list[float]] = {"sanitize": [], "races": []}
        with mneme.Replayer(mneme.open_records(bench.directory)[0].instances[0]) as replayer:
            for _, waived in itertools.product(range(bench.repeats + 2), seconds):
                start = time.perf_counter()
                assert replayer.run(source, iterations=5, skip_checks=waived).verified
                seconds[waived].append(time.perf_counter() - start)
        checked, unchecked = map(statistics.median, seconds.values())
        more, beside = checked - unchecked, f"{timed(unchecked)} without it"
        yield Row(f"`races` on {work}", f"{timed(more)} more", beside, timed(most), more <= most)


if __name__ == "__main__":
    _kernel_tuners_search(sys.argv[1], int(sys.argv[2]))
