"""Loading a function that the user names. No page or API may do so, only the command line and Python."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from verdict.domain.errors import InputError
from verdict.domain.values import stable_id


def load_function(name: str) -> Callable[[Any], object]:
    """The function `module:function`, which must take one argument. The current folder is searched first."""
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *attribute.split("."))):
        raise InputError(f"Name a function as module:function, such as checks:has_link, not {name!r}")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    try:
        function: Any = reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {name}. {type(error).__name__}: {error}") from None
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a function that takes one argument") from None
    return function  # type: ignore[no-any-return]


def source_version(name: str) -> str:
    """Changes with the source of a loaded function's module."""
    try:
        return stable_id(inspect.getsource(sys.modules[name.partition(":")[0]]))
    except (OSError, TypeError):
        return ""
