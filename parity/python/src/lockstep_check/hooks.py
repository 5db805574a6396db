"""Puts the adapter between a library's functions and their callers, who still see the same signatures."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Has the decorated function called in place of `owner.name`, with the original as its first argument."""
    original = getattr(owner, name)

    def replace(hook: Callable[..., Any]) -> None:
        # Taking the original's module also keeps AutoGraph from converting the hook.
        @functools.wraps(original)
        def hooked(*arguments: Any, **keywords: Any) -> Any:
            return hook(original, *arguments, **keywords)

        # Keras reads the signatures of constructors in a way that does not follow `wraps`.
        if inspect.isfunction(original):
            vars(hooked)["__signature__"] = inspect.signature(original)
        setattr(owner, name, hooked)

    return replace
