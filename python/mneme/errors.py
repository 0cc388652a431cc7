"""Mneme's errors. Each message names the cause and, where there is one, the remedy."""


class MnemeError(Exception):
    """The base of the others. `exit_status` is what a command exits with."""

    exit_status = 2


class InputError(MnemeError):
    """An option or a file is wrong."""


class SnapshotError(InputError):
    """A snapshot cannot be read."""


class RecordError(InputError):
    """A kernel's JSON, or a file that it names, cannot be used."""


class MachineError(MnemeError):
    """This machine cannot do it: no GPU that fits, no compiler, or too little memory."""

    exit_status = 3


class InternalError(MnemeError):
    """A bug in Mneme. The traceback of where it arose is attached as a note."""

    exit_status = 4


def as_internal_error(error: Exception) -> InternalError:
    """For an exception that no code of Mneme expected."""
    import traceback

    internal = InternalError(
        f"Mneme itself failed, which is a bug: {error!r}; `mneme -v debug` shows the traceback"
    )
    internal.add_note("".join(traceback.format_exception(error)))
    return internal


class UnfitError(InputError):
    """The variant, or what is asked of it, does not fit the record."""


class MissingKernelError(UnfitError):
    """A variant that is given for several kernels lacks one of them."""
