"""The mutation test: kernels are changed mechanically, and Mneme's verdicts are held to the truth.

    python tests/mutation.py host|gpu

runs all of it and prints the counts. The kernels are recorded on bland data: positive, and of a
round size. A mutant is *wrong* if the program's results change with it on other legal inputs or
sizes, or if it faults or hangs there. The tests run a seeded part.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import mneme
from mutation_kernels import SUBJECTS
from support import ROOT, build_for_host, instances, record, run, tool

HOST, GPU = "host", "gpu"
PROGRAMS = ROOT / "tests" / "programs"
PARTICLE = "struct Particle { float x; float v; float mass; int wall; };\n"
#: On a GPU, a mutant that never ends would hold up the others. This makes its loops fault instead.
FUEL = "#define for(...) for (__VA_ARGS__) if (++fuel > 1 << 12) __trap(); else\n"

OPERATORS = {
    "+": ["-"],
    "-": ["+"],
    "*": ["+"],
    "/": ["*"],
    "%": ["/"],
    "+=": ["=", "-="],
    "-=": ["="],
    "<": ["<="],
    "<=": ["<"],
    ">": [">="],
    ">=": [">"],
    "==": ["!="],
    "||": ["&&"],
    "&&": ["||"],
}
#: What to look for in a line, and what may take its place.
MUTATIONS = [
    (r"(?<= )[-+*/%<>=|&]+(?= )", lambda text: OPERATORS.get(text, [])),
    (r"(?<![\w.])\d+(?![\w.])", lambda text: [f"({text} + 1)", f"({text} - 1)"]),
    (r"\d+\.\d+f", lambda text: [f"{1.5 * float(text[:-1]) or 0.5}f"]),
    (r"(?<=\[)[^][]*[a-z][^][]*(?=\])", lambda text: [f"{text} + 1", f"{text} - 1", "0"]),
    (r"\b(?:a|b|bias|u)\[[^][]*\]", lambda text: ["1.0f", "0.0f"]),
    (r"\bdt\b", lambda text: ["0.375f"]),  # Its value in the recorded launch.
    (
        r"atomicAdd\(&(\w+\[.*\]), (.*)\);",
        lambda text: [re.sub(r".*?&(.*\]), (.*)\);", r"\1 += \2;", text)],
    ),
    (r"^\s*(?!const |int |float |__shared__ |CONSTANT )\S.*;$", lambda text: [""]),
]


@dataclass
class Survey:
    wrong: int = 0
    right: int = 0
    #: Mutants that leave the program's results as they were. They count as neither.
    harmless: int = 0
    #: What stopped each wrong mutant: the record itself, or a check.
    caught_by: Counter = field(default_factory=Counter)
    false_passes: list = field(default_factory=list)
    false_failures: list = field(default_factory=list)


def source_of(subject, text):
    """`text` is the table's line, and then the body."""
    table, _, body = text.partition("\n")
    return f"{table}\nKERNEL {subject.name}(INDEX {subject.parameters}) {{\n{body}\n}}\n"


def mutants_of(text):
    """Each as its description and its text."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        for pattern, replacements in MUTATIONS:
            for found in re.finditer(pattern, line):
                start, end = line[: found.start()], line[found.end() :]
                is_size = re.search(r"(?:__shared__|CONSTANT) \w+ \w+\[$", start)
                is_target = re.match(r" [-+]?= ", end)
                for new in () if is_size else replacements(found[0]):
                    if not (is_target and new.endswith("f")):
                        changed = [*lines[:number], start + new + end, *lines[number + 1 :]]
                        yield f"{line.strip()} -> {changed[number].strip()}", "\n".join(changed)


def rewrites_of(subject, text):
    for replacements in subject.rewrites:
        rewritten = text
        for old, new in replacements:
            assert old in rewritten, (subject.name, old)
            rewritten = rewritten.replace(old, new)
        yield replacements[0][1], rewritten


def build(vendor, subject, texts, directory):
    """A program that can run the kernel with each of the texts."""
    arguments = ", ".join(
        f"data.{name}" for name in re.findall(r"(\w+)(?:,|$)", subject.parameters)
    )
    parts, steps = ['#include "mutation.cu"\n'], []
    for number, text in enumerate(texts):
        scope = f"mutant{number}" if number else ""
        kernel = source_of(subject, text)
        if number and vendor == GPU:
            with_fuel = source_of(subject, text.replace("\n", "\nint fuel = 0;", 1))
            kernel = f"{FUEL}{with_fuel}#undef for\n"
        parts.append(f"namespace {scope} {{\n{kernel}}}\n" if scope else kernel)
        steps.append(f"[](const Data &data) {{ launch({scope}::{subject.name}, {arguments}); }}")
    source = directory / f"{subject.name}.cu"
    source.write_text(
        "".join(parts) + f"std::vector<Step> stepsToRun() {{ return {{{', '.join(steps)}}}; }}\n"
    )
    if vendor == HOST:
        return build_for_host(source, directory, "-O2", "-w", f"-I{PROGRAMS}")
    run(tool("nvcc"), "-arch=native", "-w", f"-I{PROGRAMS}", source, "-o", source.with_suffix(""))
    return source.with_suffix("")


def digests_of(program, count):
    """None for a text that faults or hangs."""
    digests = []
    while len(digests) < count:
        done = subprocess.run([program, str(len(digests))], capture_output=True, text=True)
        digests += [line.split()[1] for line in done.stdout.splitlines()]
        digests += [None] * bool(done.returncode)
    return digests


def examine(vendor, subject, directory, mutants_each, rewrites_each, seed):
    """Yields each change's description, what it truly is, and Mneme's result if that matters."""
    text, chance = f"{subject.table}\n{subject.body}", random.Random(f"{seed} {subject.name}")
    mutants, rewrites = (
        chance.sample(found, min(most or len(found), len(found)))
        for found, most in (
            (list(mutants_of(text)), mutants_each),
            (list(rewrites_of(subject, text)), rewrites_each),
        )
    )
    changes = rewrites + mutants
    program = build(vendor, subject, [text, *(changed for _, changed in changes)], directory)
    original, *digests = digests_of(program, 1 + len(changes))
    assert digests[: len(rewrites)] == [original] * len(rewrites), f"{subject.name} is misspelt"
    record(records := directory / f"{subject.name}-records", [program, "record"], "-sr", "2")
    with mneme.Replayer(*instances(records), timeout=3) as replayer:
        for number, ((description, changed), digest) in enumerate(
            zip(changes, digests, strict=True)
        ):
            truth = (
                "right" if number < len(rewrites) else "harmless" if digest == original else "wrong"
            )
            source = '#include "vendor_macros.cuh"\n' + PARTICLE + source_of(subject, changed)
            suffix = ".cpp" if vendor == HOST else ".cu"
            variant = mneme.Variant(f"mutant{suffix}", source=source, include_dirs=[PROGRAMS])
            result = replayer.run(variant, iterations=1) if truth != "harmless" else None
            yield f"{subject.name}: {description}", truth, result


def survey(vendor, directory, *, mutants_each=None, rewrites_each=None, seed=0, processes=1):
    """Without numbers, it takes all mutants and rewrites of each kernel."""
    subjects = [each for each in SUBJECTS if vendor == GPU or not each.needs_gpu]
    found = Survey()

    def work(subject):
        return list(examine(vendor, subject, directory, mutants_each, rewrites_each, seed))

    with ThreadPoolExecutor(processes) as threads:
        rows = [row for each in threads.map(work, subjects) for row in each]
    for description, truth, result in rows:
        setattr(found, truth, getattr(found, truth) + 1)
        assert not result or result.status != "compile_error", (description, result.compile_log)
        if truth == "right" and not result.verified:
            found.false_failures.append(f"{description}: {result.error}")
        elif truth == "wrong" and result.verified:
            found.false_passes.append(description)
        elif truth == "wrong":
            failed = [name for name, outcome in result.checks.items() if outcome == "failed"]
            found.caught_by[failed[0] if failed else "the record"] += 1
    return found


def main(vendor):
    with tempfile.TemporaryDirectory() as scratch:
        found = survey(vendor, Path(scratch), processes=len(os.sched_getaffinity(0)))
    print(f"{len(found.false_passes)} false passes among {found.wrong} wrong mutants")
    print(f"{len(found.false_failures)} false failures among {found.right} right rewrites")
    print(f"{found.harmless} mutants were harmless; the others fell to {dict(found.caught_by)}")
    print(*found.false_passes, *found.false_failures, sep="\n")
    return int(100 * len(found.false_passes) >= found.wrong or bool(found.false_failures))


if __name__ == "__main__":
    if sys.argv[1:] not in ([HOST], [GPU]):
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]))
