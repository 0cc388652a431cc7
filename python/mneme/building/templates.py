"""Works out which instance of a variant's template stands for the recorded kernel."""

import re
from typing import NamedTuple

from mneme._support.text import encode
from mneme.binary.elf import function_name, source_name
from mneme.binary.signature.spelling import parameter_spellings
from mneme.building.definitions import Definition, definitions_of, kernels_of
from mneme.building.tools import CompileError
from mneme.building.variant_file import VariantFile

#: A compiler's messages name this in place of a file, for the lines that Mneme adds.
SEARCH = "the search for the kernel"
_CHOSEN = re.compile(rb"^.*\bmnemeChosen\s*=\s*(?:generic\()?([\w$]+)\)?;$", re.M)


class Instances(NamedTuple):
    #: Expressions for the kernel's address, to try in turn. An empty one names no instance.
    addresses: tuple[str, ...] = ("",)
    #: The variant's template, if Mneme has had to guess its arguments.
    guessed: Definition | None = None

    def explained(self, error: CompileError) -> CompileError:
        """For the error with which none of them compiles."""
        if not self.guessed or not lacks_only_kernel(error.log):
            return error
        name, template = self.guessed.name, self.guessed.template
        return CompileError(
            f"{name} is a {template}, and the recorded kernel does not give its arguments; give "
            f"them as in --variant-kernel '{name}<...>'"
        )


def lacks_only_kernel(log: str) -> bool:
    """Whether a compiler's first error is that the source has no such kernel."""
    first = re.search(r"^.*\berror\b", log, re.M)
    return bool(first and first[0].startswith(SEARCH))


def template_arguments(name: str) -> str:
    """With their brackets. Empty if it has none, or if no source could spell them."""
    found = re.search(r"<.*>$", name)
    return found[0] if found and "{" not in name else ""


def guesses_for(name: str, recorded: str) -> list[str]:
    """Instances of a template: with the recorded one's arguments, and with its own defaults."""
    return [name + each for each in (template_arguments(function_name(recorded)), "<>") if each]


def instances_for(file: VariantFile, recorded: str) -> Instances:
    """`recorded` is a symbol."""
    name = file.kernel or function_name(recorded)
    if file.kernel and "<" in name:
        return Instances((f"&{name}",))
    own = [each for each in definitions_of(file, name) if each.is_kernel]
    if (
        not own
        and not file.kernel
        and not file.needs_namesake
        and len(only := kernels_of(file)) == 1
    ):
        own, name = only, only[0].name
    if not own:  # A macro may define it, or a header that was not read.
        return Instances((f"&{name}", "") if template_arguments(name) else ("",))
    if not (template := next((each for each in own if each.template), None)) or "{" in name:
        return Instances()
    name, types = name.partition("<")[0], parameter_spellings(source_name(recorded))
    # The recorded kernel's namespace may be one that a copy of it lacks.
    names = dict.fromkeys([name, *([] if file.kernel else [template.name])])
    addresses = [f"&{each}" for one in names for each in guesses_for(one, recorded)]
    addresses += [f"static_cast<void (*)({', '.join(types)})>(&{name})"] if types else []
    return Instances(tuple(addresses), template)


def host_instance(file: VariantFile, recorded: str) -> str:
    """The name of a host kernel's variant. Only the likeliest is tried."""
    instances = instances_for(file, recorded)
    if instances.guessed:
        return instances.addresses[0].removeprefix("&")
    return file.kernel or function_name(recorded)


def instantiation(address: str, *, is_marked: bool = False) -> bytes:
    """The lines that make a compiler emit it. If it `is_marked`, `chosen_in` finds its symbol."""
    line = f"void *mnemeInstantiate() {{ return (void *){address}; }}"
    if is_marked:
        line = f"__device__ void *mnemeChosen = (void *){address};"
    return encode(address and f'\n#line 1 "{SEARCH}"\n{line}\n')


def chosen_in(ptx: bytes) -> tuple[bytes, str]:
    """The PTX without the mark, and the symbol that was marked, if any was."""
    found = _CHOSEN.search(ptx)
    return (_CHOSEN.sub(b"", ptx), found[1].decode()) if found else (ptx, "")
