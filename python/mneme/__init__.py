"""Record a GPU kernel launch, then replay, verify and time it alone.

The public names are those of __init__.pyi. Each is imported on first use, so that the command line
starts quickly. Importing never touches the driver.
"""

import lazy_loader

_public, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("mneme-gpu")
    return _public(name)
