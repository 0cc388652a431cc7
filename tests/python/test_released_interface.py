"""What a release offered is still offered: commands, options, Python names and JSON keys.

Each describer lists facts of today's interface, one in a line. Every line of
tests/fixtures/interface/ must be among them. `pytest --pin` adds today's lines to those files.
"""

import dataclasses
import enum
import inspect
import json
import re
import typing
from pathlib import Path

import pytest
import typer

import mneme
from mneme import cli
from support import FIXTURES, only_kernel, record, run_mneme
from variant_suite import trials_in

JITTER = {"KERNEL_DOES": "jitter"}


@pytest.fixture
def check(request):
    def check(name, facts):
        path = FIXTURES / "interface" / f"{name}.txt"
        if request.config.getoption("--pin"):
            lines = {*path.read_text().splitlines(), *facts}
            path.write_text("".join(f"{line}\n" for line in sorted(lines)))
        released = set(path.read_text().splitlines())
        assert released
        assert sorted(released - set(facts)) == []

    return check


def choices_of(hint):
    kinds = typing.get_args(hint) or [hint]
    return [choice for kind in kinds if isinstance(kind, enum.EnumType) for choice in kind]


def facts_of_command(name, command):
    yield name
    hints = typing.get_type_hints(inspect.unwrap(command.callback))
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for at, argument in enumerate(arguments):
        yield f"{name}: argument {at} takes {'a list' if argument.nargs == -1 else 'a value'}"
    yield f"{name}: requires {[each.opts[0] for each in command.params if each.required]}"
    for option in (each for each in command.params if each not in arguments):
        kind = "a flag" if option.is_flag else "repeatable" if option.multiple else "a value"
        for spelling in (*option.opts, *option.secondary_opts):
            yield f"{name} {spelling}: {kind}, by default {option.default}"
            for choice in choices_of(hints[option.name]):
                yield f"{name} {spelling} {choice}"
    for subname, subcommand in getattr(command, "commands", {}).items():
        yield from facts_of_command(f"{name} {subname}", subcommand)


def test_commands_and_options(check):
    check("commands", list(facts_of_command("mneme", typer.main.get_command(cli.app))))


def facts_of_function(name, function):
    """A later release may add parameters, but only at the end and with defaults."""
    parameters = inspect.signature(function).parameters.values()
    yield f"{name}() requires {[each.name for each in parameters if each.default is each.empty]}"
    for at, each in enumerate(parameters):
        place = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {at}"
        default = "" if each.default is each.empty else f", by default {each.default}"
        yield f"{name}() takes {each.name} {place}{default}"


def facts_of_class(name, kind):
    for base in kind.__mro__[1:-1]:
        yield f"{name} is a {base.__name__}"
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in kind)
    elif issubclass(kind, Exception):
        yield f"{name}.exit_status = {kind.exit_status}"
    else:
        yield from facts_of_function(name, kind)
        for member, value in inspect.getmembers(kind):
            if not member.startswith("_") or member in ("__enter__", "__exit__"):
                yield f"{name}.{member}"
                if inspect.isfunction(value):
                    yield from facts_of_function(f"{name}.{member}", value)
    if dataclasses.is_dataclass(kind):
        yield f"{name} is a {'frozen ' * kind.__dataclass_params__.frozen}dataclass"


def facts_of_object(name, value):
    for member in dir(value):
        if not member.startswith("_") and not callable(found := getattr(value, member)):
            kind = next((each for each in (list, dict, Path) if isinstance(found, each)), None)
            yield f"{name}.{member}" + (f" is a {kind.__name__}" if kind else "")


def test_python_names_and_signatures(check, app, records):
    facts = [f"mneme.__version__ is a {type(mneme.__version__).__name__}"]
    for name in mneme.__all__:
        value = getattr(mneme, name)
        facts += (facts_of_class if inspect.isclass(value) else facts_of_function)(name, value)

    record(records, [app, "moody"])
    kernel = only_kernel(records)
    (instance,) = kernel.instances
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNEL_DOES", "jitter")
        result = instance.replay()
    objects = {
        "kernel": kernel,
        "kernel.source": kernel.source,
        "instance": instance,
        "snapshot": instance.prologue,
        "buffer": instance.prologue.buffers[0],
        "comparison": mneme.compare(instance.prologue, instance.epilogue),
        "result": result,
        "worst": next(each.worst for each in result.buffers if each.worst),
        "nondeterminism": result.nondeterminism,
        "nondeterminism.range": result.nondeterminism.ranges[0],
    }
    facts += [fact for name, each in objects.items() for fact in facts_of_object(name, each)]
    check("python", facts)


def facts_of_json(place, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from facts_of_json(f"{place}.{re.sub('^0x.*', 'ADDRESS', key)}", item)
    elif isinstance(value, list):
        yield f"{place}[]"
        for item in value:
            yield from facts_of_json(f"{place}[]", item)
    elif value is None:
        yield place
    else:
        kind = {bool: "a boolean", str: "a string"}.get(type(value), "a number")
        yield from (place, f"{place} is {kind}")


def test_json_keys(check, app, records, settled, tmp_path):
    def printed(*words, **options):
        return json.loads(run_mneme(*words, status=None, **options).stdout)

    record(records, [app, "moody"])
    record(tmp_path / "distant", [app, "distant_jitter"])
    (moody,) = only_kernel(records).instances
    snapshots = moody.prologue_path, moody.epilogue_path
    relax = "-rdb", settled["relax"].kernel.path, "-it", "5"
    search = "tune", *relax, "--trials", "2", "--results-dir", tmp_path / "tuned"
    reports = {
        "list": printed("list", records),
        "inspect": printed("inspect", records),
        "inspect(snapshot)": printed("inspect", moody.epilogue_path),
        "compare": printed("compare", *snapshots, "--base", snapshots[0]),
        "replay(directory)": printed("replay", "-rdb", records, env=JITTER)
        + printed("replay", "-rdb", tmp_path / "distant"),
        "replay(candidate)": printed("replay", *relax, "-shem", "0"),
        "tune(dry run)": printed(*search, "--dry-run"),
        "tune": printed(*search),
        "trials.jsonl": trials_in(tmp_path / "tuned"),
    }
    for name in ("config.json", "baseline.json", "best.json", "summary.json"):
        reports[name] = json.loads((tmp_path / "tuned" / name).read_text())
    facts = [fact for name, each in reports.items() for fact in facts_of_json(name, each)]
    # The winner may be a point that was only measured at the end, and has no number.
    check("json", [fact for fact in facts if not fact.endswith(".trial is a number")])
