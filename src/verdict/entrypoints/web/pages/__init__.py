"""One module for each page. A handler decodes the request, calls a use case and renders."""

from litestar.types import ControllerRouterHandler

from verdict.entrypoints.web.pages import compare, explore

HANDLERS: list[ControllerRouterHandler] = [explore.traces, explore.one_trace, compare.comparison]
