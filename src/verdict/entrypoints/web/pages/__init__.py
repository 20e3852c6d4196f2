"""The dashboard's pages. Each module's `HANDLERS` decode a request, call a use case and render."""

from litestar.types import ControllerRouterHandler

from verdict.entrypoints.web.pages import (
    clusters,
    compare,
    explore,
    incidents,
    inspect,
    integrations,
    judge_run,
    keys,
    notices,
    overview,
    policy,
    prompts,
    replays,
    report,
    requests,
    retention,
    runs,
    schedule,
    score_history,
    scores,
    sign_in,
    sources,
)

_PAGES = (
    clusters,
    compare,
    explore,
    incidents,
    inspect,
    integrations,
    judge_run,
    keys,
    notices,
    overview,
    policy,
    prompts,
    replays,
    report,
    retention,
    requests,
    runs,
    schedule,
    score_history,
    scores,
    sign_in,
    sources,
)


def handlers() -> list[ControllerRouterHandler]:
    return [handler for page in _PAGES for handler in page.HANDLERS]
