"""Options that several commands take as a group, which Typer has no notion of."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def option_group(keyword: str, gather: Callable[..., object]) -> Callable[[Command], Command]:
    """Give a command the options of `gather`, and pass what that makes of them as its `keyword`."""
    options = inspect.signature(gather).parameters

    def with_options(command: Command) -> Command:
        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def grouped(**given: Any) -> None:
            gathered = gather(**{name: given.pop(name) for name in options})
            command(**given, **{keyword: gathered})

        own = [each for name, each in inspect.signature(command).parameters.items() if name != keyword]
        grouped.__signature__ = inspect.Signature([*own, *options.values()])  # type: ignore[attr-defined]
        return grouped

    return with_options
