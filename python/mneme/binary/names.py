"""Kernel names: shortening them, since templates make them very long, and matching them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from mneme import _core
from mneme._support.text import shorten

#: Words that say nothing once the parameters are gone: the return type, a lambda's number, and
#: const.
_CLUTTER = re.compile(r"^void |(?:::)?\{lambda#\d+\}| const\b")
#: Namespaces, recognised by their lower-case or well-known names. An enclosing class or function is
#: kept, since it often says the most.
_NAMESPACES = re.compile(
    r"\b(?:(?:[a-z_][a-z0-9_]{0,15}|(?:CUB|THRUST)_\w+|Kokkos|Impl|Experimental|RAJA)::)+(?=\w)"
)
#: Every kernel of Kokkos has this around its pattern, such as ParallelFor.
_KOKKOS_LAUNCHER = re.compile(r"Kokkos::Impl::cuda_parallel_launch_\w+<(.*?)(?:, \d+u?)*>")
_MOST_MARKS = 3
#: A template argument that is a number or a built-in type.
_PLAIN_ARGUMENT = re.compile(
    r"(?<=[<,]) ?(?:-?\d+\w*|true|false|(?:\b(?:unsigned|signed|long|short|int|char|bool|float"
    r"|double|void|BFloat16|Half) ?)+\**)(?=[,>])"
)
#: Parameters, and the types before the values of enumerations.
_INNERMOST_PARENTHESES = re.compile(r"\([^()]*\)")
_INNERMOST_ARGUMENTS = re.compile(r"<[^<>]*>")
#: Among the arguments of one of RAJA's kernels, a type that is the program's own.
_NOT_OF_RAJA = re.compile(r"(?<=[<,]) ?(?!(?:RAJA|camp|std)::)([A-Za-z_][\w:]*)")
#: In a mangled symbol, each name follows its length. The first alternatives skip the other things
#: that hold digits: literals, substitutions and lambdas.
_MANGLED_NUMBER = re.compile(r"L[a-z]n?\d+E|[STA][0-9A-Z]*_|Ul\w*?E\d*_|(\d{1,4})")


def _without_nested(innermost: re.Pattern[str], name: str) -> str:
    while (shorter := innermost.sub("", name)) != name:
        name = shorter
    return name


def _functor_in(name: str) -> str:
    """The function around the name's first lambda, or else the functor that RAJA is given, or "".

    The name has lost its parameters.
    """
    before, has_lambda, _ = name.replace(" const", "").partition("::{lambda")
    if has_lambda:
        found = re.split(r"[^\w:~]", _without_nested(_INNERMOST_ARGUMENTS, before))[-1:]
    elif name.startswith("void RAJA::"):
        found = _NOT_OF_RAJA.findall(_PLAIN_ARGUMENT.sub("", name))
    else:
        found = []
    return _NAMESPACES.sub("", found[0]) if found else ""


def _without_inner_plain_arguments(name: str) -> str:
    def keep_outermost(found: re.Match[str]) -> str:
        depth = name.count("<", 0, found.start()) - name.count(">", 0, found.start())
        return found[0] if depth == 1 else ""

    shorter = _PLAIN_ARGUMENT.sub(keep_outermost, name)
    return re.sub(r"(?<=<),+ ?|,+(?=[,>])", "", shorter).replace("<>", "")


def _cut_below(name: str, deepest: int) -> str:
    """Leaves out the template arguments that are nested more deeply."""
    kept = []
    depth = 0
    for char in name:
        depth -= char == ">"
        if depth <= deepest:
            kept.append(char)
        depth += char == "<"
    return "".join(kept)


def _outline(symbol: str) -> str:
    """The names in a symbol, for one that the C++ runtime finds too long to demangle."""
    names = []
    at = 0
    while found := _MANGLED_NUMBER.search(symbol, at):
        at = found.end() + int(found[1] or 0)
        names.append(symbol[found.end() : at])
    return " ".join(dict.fromkeys(filter(None, names))) or symbol


def _first_arguments(name: str) -> str:
    """Within the outermost list, each template keeps only its first argument, which is usually the
    functor.
    """
    kept, depth, dropped_from = [], 0, None
    for char in name:
        if char == "," and depth > 1 and dropped_from is None:
            dropped_from = depth
        elif char == ">" and depth == dropped_from:
            dropped_from = None
        depth += (char == "<") - (char == ">")
        kept += [char] if dropped_from is None else []
    return "".join(kept)


def _without_middle(name: str, width: int) -> str:
    """Generated names, such as Inductor's, differ at their ends."""
    end = (width - 3) // 2
    return name if len(name) <= width else f"{name[: width - 3 - end]}...{name[-end:]}"


def short_name(name: str, width: int = 100) -> str:
    """Drops what says least first: parameters, namespaces, then inner template arguments.

    Where that would lose the functor, all other arguments go instead.
    """
    if len(name) <= width:
        return name
    if name.startswith("_Z"):
        return shorten(_outline(name), width)
    name = name.replace("(anonymous namespace)::", "").replace("::operator()", "")
    name = _without_nested(_INNERMOST_PARENTHESES, name).replace(" >", ">")
    functor, name = _functor_in(name), _CLUTTER.sub("", name)
    if launched := _KOKKOS_LAUNCHER.fullmatch(name):
        pattern = _first_arguments(f"<{_NAMESPACES.sub('', launched[1])}>")[1:-1]
        name = re.sub(r"CombinedFunctorReducer<(.*)>(?=>)", r"\1", pattern)
    steps: list[Callable[[str], str]] = [
        partial(_NAMESPACES.sub, ""),
        _without_inner_plain_arguments,
    ]
    steps += [partial(_cut_below, deepest=4), partial(_cut_below, deepest=3), _first_arguments]
    steps += [partial(_cut_below, deepest=2), partial(_cut_below, deepest=1)]
    for step in steps:
        name = step(name) if len(name) > width else name
    if functor.rpartition("::")[2] not in _without_middle(name, width):
        name = f"{name.partition('<')[0]}<{functor}>"
    return _without_middle(name, width)


def _marks(words: dict[str, list[str]], most: int) -> dict[str, list[str]]:
    """For each of several names, up to `most` of its words that tell it from the others."""
    columns = itertools.zip_longest(*words.values(), fillvalue="")
    column = next((each for each in columns if len(set(each)) > 1), None)
    if column is None or not most:
        return {name: [] for name in words}
    own = dict(zip(words, column, strict=True))
    return {
        name: [word, *more]
        for word in set(column)
        for name, more in _marks({n: words[n] for n in words if own[n] == word}, most - 1).items()
    }


def short_names(names: Sequence[str], width: int = 100) -> list[str]:
    """Names that would become the same are each followed by words in which they differ."""
    alike: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for name in names:
        alike[short_name(name, width)][name] = re.findall(r"#?\w+", name)
    shown = {}
    for short, group in alike.items():
        for name, words in _marks(group, _MOST_MARKS).items():
            mark = f" [{shorten(' '.join(filter(None, words)), width // 3)}]" if any(words) else ""
            shown[name] = (short_name(name, width - len(mark)) if mark else short) + mark
    return [shown[name] for name in names]


def escaped(name: str) -> str:
    """A pattern that matches the name. Unlike `re.escape`, it leaves blanks as they are."""
    return re.sub(r"[][(){}^$.*+?|\\]", r"\\\g<0>", name)


def check_pattern(text: str) -> str:
    """Raises ValueError unless the recorder's own engine compiles `text`."""
    try:
        _core.NamePattern(text)
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else "it is not UTF-8"
        raise ValueError(
            f"is not an ECMAScript regular expression: {cause} (got {text!r})"
        ) from None
    return text
