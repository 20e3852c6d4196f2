"""One module for each page, whose `HANDLERS` decode a request, call a use case and render."""

import importlib
import pkgutil

from litestar.types import ControllerRouterHandler


def handlers() -> list[ControllerRouterHandler]:
    modules = (importlib.import_module(each.name) for each in pkgutil.walk_packages(__path__, f"{__name__}."))
    return [handler for module in modules for handler in getattr(module, "HANDLERS", ())]
