"""Where in its program a launch comes from: the "Origin" of an instance or of a survey's row."""

from pathlib import PurePath

from mneme._support.text import shorten
from mneme.records.schema import Count, Fields, Text


class Operator(Fields, frozen=True):
    name: Text
    #: The sizes of its inputs as PyTorch writes them, such as "[[8, 64], []]". It may be empty.
    shapes: Text = ""

    def __str__(self) -> str:
        return f"{self.name} {self.shapes}".rstrip()


class Frame(Fields, frozen=True):
    file: Text
    line: Count
    function: Text = ""
    #: It is outside the installed packages.
    is_users: bool = True

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Origin(Fields, frozen=True):
    """A part that is not known is empty. So is all of it in a record that does not say."""

    #: NVTX ranges and Kokkos regions, the outermost first.
    ranges: tuple[Text, ...] = ()
    #: Of a Kokkos kernel, and the names of the views that it is given.
    label: Text = ""
    views: tuple[Text, ...] = ()
    #: PyTorch's, the outermost first.
    operators: tuple[Operator, ...] = ()
    #: The Python stack, the innermost first, without Python's own code and PyTorch's.
    frames: tuple[Frame, ...] = ()
    #: The classes of the PyTorch modules, the outermost first, if the run has followed those.
    modules: tuple[Text, ...] = ()

    @property
    def line(self) -> Frame | None:
        """The innermost that is the user's own, or else the innermost."""
        return min(self.frames, key=lambda each: not each.is_users, default=None)

    def facts(self) -> dict[str, str]:
        """The parts that are known, by their headings."""
        inner = self.frames[0] if self.frames and self.frames[0] != self.line else None
        facts = {
            "Ranges": " > ".join(self.ranges),
            "Modules": " > ".join(self.modules),
            "Label": self.label,
            "Views": ", ".join(self.views),
            "Operator": " > ".join(
                [*(e.name for e in self.operators[:-1]), *map(str, self.operators[-1:])]
            ),
            "Python": f"{self.line} in {self.line.function}" if self.line else "",
            "Through": f"{inner} in {inner.function}" if inner else "",
        }
        return {name: shorten(text, 400) for name, text in facts.items() if text}

    def brief(self) -> str:
        """One line, with only the innermost of each part."""
        frames = dict.fromkeys(filter(None, [*self.frames[:1], self.line]))
        parts = [
            *self.ranges[-1:],
            *self.modules[-1:],
            self.label + (f" ({', '.join(self.views)})" if self.views else ""),
            *(shorten(str(each), 80) for each in self.operators[-1:]),
            *(f"{PurePath(each.file).name}:{each.line}" for each in frames),
        ]
        return shorten(", ".join(part.strip() for part in parts if part), 200)
