"""Regular expressions over kernel names, in the dialect that the recorder matches."""

from mneme import _core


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
