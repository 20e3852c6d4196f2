"""The dashboard's pages. Each module here has `HANDLERS`, which decode a request, call a use case and render."""

from importlib import import_module
from pkgutil import iter_modules

from litestar.types import ControllerRouterHandler


def handlers() -> list[ControllerRouterHandler]:
    pages = (import_module(each.name) for each in iter_modules(__path__, f"{__name__}."))
    return [handler for page in pages for handler in page.HANDLERS]
