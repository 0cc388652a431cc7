"""How a replacement's code comes to use the program's global variables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from mneme.binary.elf import MachineCode, is_compilers_own, source_name
from mneme.errors import InputError
from mneme.records.details import HostDetails
from mneme.replacement.model import SharedVariable

if TYPE_CHECKING:
    from mneme.binary.linking import Patch


class Linkage(NamedTuple):
    #: The code to load, once it is patched.
    image: bytes
    #: These are by the symbols in that code. A variable with a copy must be kept current.
    patches: "dict[str, list[Patch]]"
    copies: set[str]


def link(image: bytes, variables: Sequence[SharedVariable], vendor: str) -> Linkage:
    """Raises InputError, which names a variable that the code cannot be made to share."""
    symbols = {each.symbol for each in variables if each.symbol}
    if vendor == HostDetails.vendor or not symbols:
        return Linkage(image, {}, symbols)
    constants = symbols & {v.symbol for v in MachineCode(image).all_variables if v.is_constant}
    if symbols == constants:
        return Linkage(image, {}, constants)
    from mneme.binary.linking import open_addresses  # Its ELF library is slow to import.

    try:
        image, patches = open_addresses(image, symbols - constants)
    except Exception as error:  # pyelftools raises many kinds of error.
        raise InputError(f"its code is no valid cubin: {error!r}") from None
    for symbol in sorted(symbols - constants - patches.keys()):
        if not is_compilers_own(symbol):
            raise InputError(
                f"its code cannot be made to use the program's global {source_name(symbol)}, as "
                "with all code for Blackwell GPUs"
            )
    return Linkage(image, patches, constants)
