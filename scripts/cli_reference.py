"""Rewrites the tables of docs/cli.md from the commands' own help."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from mneme import cli
from mneme.cli.help_groups import GroupedCommand, grouped

PAGE = Path(__file__).parent.parent / "docs" / "cli.md"
_END_OF_PROSE = "-->\n"
#: The default in a help's last bracket, without the range of a number that may follow it.
_DEFAULT = re.compile(r"default: (.*?)(; [\d.<=]*x[<>]=[\d.]+)?\]")
_ARGUMENTS_TO_EXPLAIN = "passes", "key"


def _escaped(text: str) -> str:
    return text.replace("<", "&lt;").replace("*", r"\*")


def _row(option: Any, context: typer.Context) -> str:
    names, text = option.get_help_record(context)
    meaning, _, extras = text.partition(" [")
    meaning = meaning.strip()
    if default := _DEFAULT.match(extras):
        meaning += f" Default: {default[1]}"
    names = re.sub("[<>]", "", names) + ("..." if option.multiple else "")
    cells = f"`{names}`", _escaped(meaning)
    return "| " + " | ".join(each.replace("|", r"\|") for each in cells) + " |"


def _options(command: Any, context: typer.Context) -> list[Any]:
    found = command.get_params(context)
    if isinstance(command, GroupedCommand):
        found = [each for _, members in grouped(found, with_rare=True) for each in members]
    return [each for each in found if each.opts[-1].startswith("-") and not each.is_eager]


def _section(name: str, command: Any, described: set[str]) -> Iterator[str]:
    """An option that is among the rows `described` is only named."""
    context = typer.Context(command)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join(["mneme", name, *((each.metavar or each.name).upper() for each in arguments)])
    yield f"## {name}"
    yield f"`{usage}`: " + " ".join(command.help.split("\n\n")[0].split())
    for each in arguments:
        if each.name in _ARGUMENTS_TO_EXPLAIN:
            yield f"`{each.name.upper()}`: {_escaped(each.help)}"
    rows = {_row(each, context): max(each.opts, key=len) for each in _options(command, context)}
    if new := [row for row in rows if row not in described]:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *new])
    if known := [f"`{option}`" for row, option in rows.items() if row in described]:
        yield f"As above: {', '.join(known)}."
    described.update(rows)


def reference() -> str:
    prose = PAGE.read_text().partition(_END_OF_PROSE)[0] + _END_OF_PROSE
    commands: dict[str, Any] = typer.main.get_command(cli.app).commands
    described: set[str] = set()
    parts = (part for each in commands.items() for part in _section(*each, described))
    return prose + "".join(f"\n{part}\n" for part in parts)


if __name__ == "__main__":
    PAGE.write_text(reference())
