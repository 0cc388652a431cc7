"""The filter file, as people write and save it."""

import codecs
import json

import pytest
import yaml

import mneme
from mneme.recording.filter_file import Counts, Filter, Override, read_filter_file
from support import ROOT

TEXT = (ROOT / "examples" / "filter.yaml").read_text()
MEANING = Filter(
    Counts(0, 1, 1),
    [Override(r"^foo\(", Counts(5, 1, 1)), Override(r"^bar\(", Counts(1, 10, 3))],
    [0, 2],
)
ANCHORED = r"""
recording:
  defaults: {max_records: &one 1, ranks: [0, 2]}
  kernel_overrides:
    - &foo {match: {demangled_regex: '^foo\('}, skip: 5, every: *one}
    - {<<: *foo, match: {demangled_regex: '^bar\('}, skip: *one, every: 10, max_records: 3}
"""
SAVED_FORMS = {
    "plain": TEXT.encode(),
    "BOM": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 without a BOM": TEXT.encode("utf-16-le"),
    "UTF-32": TEXT.encode("utf-32"),
    "comments": TEXT.replace("\n", "  # größe\n").encode(),
    "trailing tabs": TEXT.replace("\n", "\t\r\n").encode(),
    "document markers": f"---\n{TEXT}...".encode(),
    "quoted numbers": TEXT.replace("skip: 5", 'skip: "5"').replace("0, 2", "'0', '2'").encode(),
    "leading zero": TEXT.replace("every: 10", "every: 010").encode(),
    "ranks as text": TEXT.replace("[0, 2]", "0,2").encode(),
    "anchors": ANCHORED.encode(),
    "JSON with tabs": json.dumps(yaml.safe_load(TEXT), indent="\t").encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "filter.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_filter_file(path)

    return read


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_means_the_same(read, form):
    assert read(SAVED_FORMS[form]) == MEANING


@pytest.mark.parametrize(
    "text", ["recording:", "recording: {}", "recording:\n  defaults:\n  kernel_overrides:\n"]
)
def test_spec_all_fields_inside_recording_are_optional(read, text):
    assert read(text) == Filter(Counts(skip=0, every=1, max_records=4), [], None)


@pytest.mark.parametrize("text", ["", "# nothing", "defaults: {skip: 1}"])
def test_spec_recording_is_required(read, text):
    with pytest.raises(mneme.InputError, match="needs the top-level key `recording`"):
        read(text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "every: 10",
            "every: 0",
            "line 17: recording.kernel_overrides[1].every must be at least 1",
        ),
        ("skip: 5", "skip: -1", "line 12: recording.kernel_overrides[0].skip must be at least 0"),
        ("skip: 5", "skip: true", "skip must be a whole number (got 'true')"),
        ("skip: 5", "skip: 1.5", "skip must be a whole number (got '1.5')"),
        ("skip: 5", "skip: 1,000", "skip must be a whole number"),
        ("skip: 5", "skip:", "skip has no value"),
        ("skip: 5", f"skip: {2**64}", "skip must be at most"),
        ("skip: 5", "skips: 5", "line 12: recording.kernel_overrides[0].skips is not a known key"),
        ("skip: 5", "ranks: [1]", "line 12: recording.kernel_overrides[0].ranks is not allowed"),
        (
            "skip: 0",
            "every: 2",
            "line 5: recording.defaults.every is repeated; it is also on line 4",
        ),
        ("[0, 2]", "[0, x]", "recording.defaults.ranks[1] must be a whole number"),
        ("skip: 0", "skip:\u00a00", "line 4 has a no-break space"),
        ("# The sixth", "// The sixth", "line 9 has a // comment"),
        ("[0, 2]", "some", "ranks must be `all` or ranks such as 0,2"),
        ('demangled_regex: "^foo\\\\("', "", "kernel_overrides[0] needs match.demangled_regex"),
        (
            "^foo\\\\(",
            "^foo(",
            "line 11: recording.kernel_overrides[0].match.demangled_regex is not",
        ),
        ("^foo\\\\(", "(?P<name>foo)", "is not an ECMAScript regular expression"),
        (
            "^foo\\\\(",
            "^foo\\(",
            "line 11: found unknown escape character '('; double the backslash",
        ),
        ("    skip: 0", "\tskip: 0", "line 4: a tab is used where YAML needs spaces"),
        ("    skip: 0", "   skip: 0", "is not valid YAML"),
        ("recording:", "other: 1\nrecording:", "line 2: other is not a known key"),
        ("  defaults:", "  defaults: &a\n    <<: *a", "merges itself"),
        ("[0, 2]", "[" * 5000, "nested too deeply"),
        ("# The sixth", "# \0", "is not a text file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_file_line_and_key(read, old, new, message):
    assert old in TEXT
    with pytest.raises(mneme.InputError, match=r"filter\.yaml: ") as error:
        read(TEXT.replace(old, new))
    assert message in str(error.value)


def test_another_encoding_is_named(read):
    with pytest.raises(mneme.InputError, match="line 2: is not UTF-8"):
        read("recording:\n# größe".encode("cp1252"))
