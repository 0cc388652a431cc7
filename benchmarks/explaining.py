"""Holds `mneme explain` against Nsight Compute's counters, for each kernel of any program.

python benchmarks/explaining.py PROGRAM [ARGUMENTS]
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from typing import Any

import mneme

MNEME = [sys.executable, "-m", "mneme"]
#: Each of our figures is the sum of these counters.
COUNTERS = {
    "sectors": [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st")],
    "passes": ["memory_l1_wavefronts_shared"],
    "conflicts": [
        f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{op}.sum" for op in ("ld", "st")
    ],
    "instructions": ["smsp__inst_executed.sum"],
}


def output_of(*command: object) -> str:
    return subprocess.run(
        [*map(str, command)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def counters_of(command: list[str]) -> dict[str, dict[str, int]]:
    """Of each kernel's first launch, by its symbol."""
    metrics = ",".join(name for names in COUNTERS.values() for name in names)
    options = "--csv", "--clock-control", "none", "--print-kernel-base", "mangled", "--metrics"
    lines = output_of("ncu", *options, metrics, *command).splitlines()
    found: dict[str, dict[str, int]] = {}
    for row in csv.DictReader(each for each in lines if each.startswith('"')):
        value = row["Metric Value"].split()[0].replace(",", "")
        found.setdefault(row["Kernel Name"], {}).setdefault(row["Metric Name"], int(float(value)))
    return found


def figures_of(kernel: dict[str, Any]) -> dict[str, int]:
    def total(memory: str, figure: str) -> int:
        own = (each for each in kernel["traffic"] if each["memory"] == memory)
        return sum(e[figure] for e in own if memory == "shared" or e["operation"] != "atomic")

    passes, fewest = total("shared", "transfers"), total("shared", "fewest_transfers")
    return {
        "sectors": total("global", "transfers"),
        "passes": passes,
        "conflicts": passes - fewest,
        "instructions": kernel["instructions"],
    }


def main(command: list[str]) -> None:
    counters = counters_of(command)
    with tempfile.TemporaryDirectory() as records:
        output_of(*MNEME, "record", "-rdb", records, "-mr", 1, "--", *command)
        for kernel in mneme.open_records(records):
            started = time.perf_counter()
            account = json.loads(output_of(*MNEME, "explain", "-rdb", kernel.path))["recorded"]
            seconds, profile = time.perf_counter() - started, account["profile"]
            micros = profile["time"] / 1e3
            print(f"{kernel.demangled_name}: {micros:.1f} us, explained in {seconds:.2f} s")
            for name, ours in figures_of(profile["kernels"][0]).items():
                theirs = sum(counters[kernel.name].get(each, 0) for each in COUNTERS[name])
                if ours or theirs:
                    print(
                        f"  {name}: {ours:,} against {theirs:,} ({ours / max(theirs, 1) - 1:+.1%})"
                    )
            for each in account["findings"]:
                cost = each["estimated_cost"] / 1e3
                print(f"  {each['cause']}, {cost:.1f} us: {each['message']}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
