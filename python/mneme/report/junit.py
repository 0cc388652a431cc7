"""The results of a replay as JUnit XML, which CI systems show."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from mneme._support.text import format_time, printable
from mneme.binary.names import short_name
from mneme.model.replayed import Replayed
from mneme.records.directory import replacing
from mneme.report.sentences import describe_checks
from mneme.snapshots.snapshot import StrPath


def _text(text: str) -> str:
    """XML cannot hold most control characters, not even as references."""
    return "\n".join(map(printable, text.splitlines()))


def _details(replayed: Replayed) -> Iterator[str]:
    result = replayed.result
    yield str(replayed.change or result.status)
    if result.speedup and result.median_time is not None:
        recorded = format_time(result.baseline_median or 0)
        yield f"{format_time(result.median_time)} against {recorded}: {result.speedup.describe()}"
    if result.executed:
        yield f"checks: {describe_checks(result.checks)}"
    yield from (*result.notes, *result.warnings)


def _class_of(record: Path) -> str:
    """Jenkins takes what follows the last dot for the class, and the rest for its package."""
    parts = (record.parent.as_posix().strip("./") or "records", record.stem)
    return ".".join(printable(each).replace(".", "_") for each in parts)


def _add_case(suite: ElementTree.Element, replayed: Replayed) -> None:
    instance, result = replayed.instance, replayed.result
    kernel = short_name(instance.kernel.demangled_name) if instance else replayed.record.name
    case = ElementTree.SubElement(
        suite,
        "testcase",
        classname=_class_of(replayed.record),
        name=printable(f"{kernel} [{instance.id}]" if instance else kernel),
        time=f"{sum(result.exec_time) / 1e9:.6f}",
    )
    if status := replayed.exit_status:
        message = replayed.too_slow or result.error
        kind = replayed.change if replayed.change and status == 1 else result.status
        fault = ElementTree.SubElement(
            case,
            "failure" if status == 1 else "error",
            type=str(kind),
            message=printable(message.partition("\n")[0]),
        )
        fault.text = _text(f"{message}\n{result.compile_log}")
    ElementTree.SubElement(case, "system-out").text = _text("\n".join(_details(replayed)))


def write_junit(replays: Iterable[Replayed], path: StrPath, *, unfinished: str = "") -> None:
    """Writes a test case for each instance. Raises OSError.

    `unfinished` says why there may be more instances, and adds a test case that fails.
    """
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="mneme")
    for replayed in sorted(replays, key=lambda each: each.number):
        _add_case(suite, replayed)
    if unfinished:
        case = ElementTree.SubElement(suite, "testcase", classname="mneme.replay", name="finishes")
        ElementTree.SubElement(case, "failure", type="unfinished", message=printable(unfinished))
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(tag))) for name, tag in counted.items()}
    ElementTree.indent(root)
    with replacing(Path(path).resolve(), is_private=False) as scratch:
        ElementTree.ElementTree(root).write(scratch, "utf-8", xml_declaration=True)
