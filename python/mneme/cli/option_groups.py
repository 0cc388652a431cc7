"""Lets several commands share a group of options, which is declared once as a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Gives typer an option for each field of a parameter that is a dataclass."""
    own = inspect.signature(command).parameters.values()
    groups = {
        each.name: inspect.signature(each.annotation).parameters
        for each in own
        if dataclasses.is_dataclass(each.annotation) and callable(each.annotation)
    }
    kinds = {each.name: each.annotation for each in own}
    flat = [
        inner.replace(kind=Parameter.KEYWORD_ONLY)
        for each in own
        for inner in groups.get(each.name, {each.name: each}).values()
    ]

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = kinds[name](**{field: given.pop(field) for field in fields})
        command(**given)

    vars(gathering)["__signature__"] = inspect.Signature(flat)
    gathering.__annotations__ = {each.name: each.annotation for each in flat}
    return gathering
