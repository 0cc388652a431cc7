"""The server's tools. A client reads their docstrings, and can set only their parameters."""

import itertools
from pathlib import Path
from typing import Literal, TypeAlias

from mneme._support import cache
from mneme._support.text import encode, safe_name
from mneme.binary.elf import unqualified_name
from mneme.errors import InputError
from mneme.judge.sources import copied_lines
from mneme.model.config import Config
from mneme.model.kinds import Language
from mneme.model.variant import Variant
from mneme.records.directory import replacing
from mneme.records.selection import matching
from mneme.replacement.description import describe_saved
from mneme.serving.answers import (
    answer,
    explanation_lines,
    failure_lines,
    fitting,
    search_lines,
    verdict_lines,
)
from mneme.serving.bench import Bench
from mneme.serving.descriptions import kernel_lines, launch_lines
from mneme.serving.terms import Terms, check_plain

_LanguageName: TypeAlias = Literal["c++", "python"]
_LANGUAGES = {"c++": Language.CPP, "python": Language.PYTHON}
_Value: TypeAlias = int | float | str


def _config(grid: str, block: str, shared_mem: str) -> Config:
    return Config(grid=grid or None, block=block or None, shared_mem=shared_mem or None)


def _keep_source(variant: Variant, kernel: str, directory: Path) -> Path:
    """Its name has its digest, so that it takes the place of no other source."""
    text = encode(str(variant.source))
    name = f"{safe_name(unqualified_name(kernel))}-{cache.digest(text)[:8]}{variant.suffix}"
    with replacing(path := directory / "sources" / name, is_private=False) as scratch:
        scratch.write_bytes(text)
    return path


class Tools:
    """It serves one thread at a time. The tools raise MnemeError and OSError."""

    def __init__(self, terms: Terms, save_dir: Path | None) -> None:
        self._terms, self._save_dir = terms, save_dir
        self._benches, self._searches = dict[str, Bench](), itertools.count()

    def _bench(self, pattern: str) -> Bench:
        """Only that kernel stays on the device."""
        instances = self._terms.instances(pattern)
        kernel = instances[0].kernel
        self.release(but=kernel.name)
        if kernel.name not in self._benches:
            self._benches[kernel.name] = Bench(instances, self._terms.request(kernel))
        return self._benches[kernel.name]

    def release(self, but: str = "") -> None:
        for name in self._benches.keys() - {but}:
            self._benches[name].release()

    def kernels(self, pattern: str = "") -> str:
        """List the recorded kernels, each with its id. `pattern` is a regular expression."""
        kernels = matching(self._terms.kernels, pattern or None)
        return answer(kernel_lines(kernels), "give a pattern")

    def describe(self, kernel: str, line: int | None = None) -> str:
        """Show a kernel's signature, its recorded sizes and arguments, and its source.

        `kernel` is an id, a name, or a regular expression that matches one kernel. With `line`,
        show only the source file, from that line on.
        """
        instances = self._terms.instances(kernel)
        source = instances[0].kernel.source
        facts = answer(launch_lines(instances)).split("\n") if line is None else []
        try:
            lines = copied_lines(instances[0].kernel)
        except InputError as error:
            return answer([*facts[:1], str(error), *facts[1:]])
        first = ((source and source.line) or 1) if line is None else line
        if not 1 <= first <= len(lines):
            raise InputError(f"the source has lines 1 to {len(lines)}")
        shown = fitting([f"source, from line {first}:", *lines[first - 1 :]], facts)
        following = first + len(shown[1:])
        more = [f"(for more source, give line={following})"] if following <= len(lines) else []
        return "\n".join([*facts, *shown, *more])

    def judge(
        self,
        kernel: str,
        source: str,
        language: _LanguageName = "c++",
        variant_kernel: str = "",
        args: str = "",
        grid: str = "",
        block: str = "",
        shared_mem: str = "",
        defines: dict[str, _Value] | None = None,
    ) -> str:
        """Compile `source`, check it against the recorded kernel, and time both.

        `source` is a whole file, with a kernel or a host function that launches kernels. For
        Triton, `language` is python. `variant_kernel` names that kernel or function, if its name is
        not the recorded one. If its parameters differ, `args` gives an argument, an expression or
        scratch(BYTES) for each. `grid`, `block` and `shared_mem` default to the recorded launch's.
        Write them with the arguments' names, such as "cdiv(n, 256)", so that they hold at other
        sizes too. `defines` are macros, or Triton's constants.
        """
        bench = self._bench(kernel)
        given = source, _LANGUAGES[language], variant_kernel, args, defines or {}
        variant = self._terms.variant(bench.instances[0], *given)
        verdict, candidate = bench.judge(variant, _config(grid, block, shared_mem))
        return answer(verdict_lines(verdict, candidate, bench.best))

    def explain(self, kernel: str, candidate: int | None = None) -> str:
        """Say why a recorded kernel takes its time, by source line, and what to try.

        With the number of a verified `candidate`, explain that one, and what it has changed.
        """
        bench = self._bench(kernel)
        chosen = None if candidate is None else bench.candidate(candidate)
        return answer(explanation_lines(bench.explain(chosen)))

    def tune(
        self,
        kernel: str,
        source: str = "",
        params: dict[str, list[_Value]] | None = None,
        trials: int = 20,
        language: _LanguageName = "c++",
        variant_kernel: str = "",
        args: str = "",
        grid: str = "",
        block: str = "",
        shared_mem: str = "",
    ) -> str:
        """Search block sizes, compiler settings and `params` for the fastest verified candidate.

        `params` has the values to try for each macro or constant, such as {"TILE": [16, 32]}.
        Without `source`, it tunes the recorded kernel. The other parameters are as for `judge`.
        """
        bench, variant = self._bench(kernel), None
        for name, values in (params or {}).items():
            check_plain("a macro", " ".join(map(str, [name, *values])))
        if source or variant_kernel or args:
            given = source, _LANGUAGES[language], variant_kernel, args
            variant = self._terms.variant(bench.instances[0], *given, {})
        results_dir = self._terms.scratch / f"search-{next(self._searches)}"
        config = _config(grid, block, shared_mem)
        found, candidate = bench.tune(variant, config, params or {}, trials, results_dir)
        return answer(search_lines(found, candidate, bench.best))

    def save(self, kernel: str, candidate: int | None = None) -> str:
        """Save a kernel's fastest verified candidate, or that of this number, for `mneme run`."""
        if not self._save_dir:
            raise InputError(
                "nothing can be saved, since the server was started without --save-dir"
            )
        bench = self._bench(kernel)
        chosen = bench.candidate(candidate)
        if not (verdict := bench.save(chosen, self._save_dir)).is_verified:
            why = f"candidate {chosen.number} is dropped, since it failed when it was judged again"
            return answer([why, *failure_lines(verdict)])
        lines = [f"saved candidate {chosen.number} for `mneme run --use {self._save_dir}`"]
        if chosen.variant:
            name = bench.instances[0].kernel.name
            lines.append(f"its source is {_keep_source(chosen.variant, name, self._save_dir)}")
        return answer([*lines, "that directory now replaces:", *describe_saved(self._save_dir)])
