"""What the HTML reports share. A report is one file, with no script and nothing to fetch."""

import html
from collections.abc import Iterable, Sequence

from mneme._support.text import printable

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.3em; overflow-wrap: anywhere }
h2 { font-size: 1.1em; margin-top: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em .7em; text-align: left; border-bottom: 1px solid #8884 }
.wide { overflow-x: auto; white-space: nowrap }
svg { max-width: 100%; font-size: 12px }
svg text { fill: currentColor }
"""


def escaped(value: object) -> str:
    """All text from a record, a source or a compiler must pass through here."""
    return html.escape(printable(str(value)))


def tag(name: str, value: object) -> str:
    return f"<{name}>{escaped(value)}</{name}>"


def bullets(items: Iterable[object], kind: str = "ul") -> str:
    return f"<{kind}>{''.join(tag('li', each) for each in items)}</{kind}>"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(tag("th", heading) for heading in headings)]
    lines += ["".join(tag("td", cell) for cell in row) for row in rows]
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def page(style: str, body: Iterable[str]) -> str:
    return f"{_HEAD}{style}</style>\n" + "\n".join(body) + "\n</html>\n"
