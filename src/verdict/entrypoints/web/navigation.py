"""The six workspaces and their pages."""

from msgspec import Struct

from verdict.entrypoints.web.settings import DashboardSettings

FIRST_RUN = "settings"

# A workspace opens on its first page.
_WORKSPACES = {
    "Overview": {"overview": "Overview"},
    "Explore": {"explore": "Traces", "explore/runs": "Agent runs"},
    "Evaluate": {
        "evaluate": "Pass rates",
        "evaluate/run": "Run a judge",
        "evaluate/label": "Label",
        "evaluate/health": "Judge health",
        "evaluate/inspect": "Inspect JSON",
    },
    "Monitor": {
        "monitor": "Status",
        "monitor/compare": "Compare",
        "monitor/policy": "Policy",
        "monitor/segments": "Segments",
        "monitor/schedule": "Schedule",
    },
    "Report": {"report": "Report"},
    "Settings": {
        "settings": "Data sources",
        "settings/retention": "Retention",
        "settings/notices": "Notices",
        "settings/integrations": "Integrations",
    },
}


class NavLink(Struct, frozen=True):
    page: str
    label: str
    current: bool


def navigation(path: str, settings: DashboardSettings) -> tuple[list[NavLink], list[NavLink]]:
    """The workspaces, and the pages of the one that `path` lies in. A path belongs to its longest prefix."""
    here = path.removeprefix("/dashboard").strip("/") or "overview"
    known = (page for pages in _WORKSPACES.values() for page in pages if f"{here}/".startswith(f"{page}/"))
    current = max(known, key=len, default="")
    workspaces = [NavLink(next(iter(pages)), name, current in pages) for name, pages in _WORKSPACES.items()]
    siblings = [
        NavLink(page, label, page == current)
        for pages in _WORKSPACES.values()
        for page, label in pages.items()
        if current in pages and (settings.operations_url or page != "settings/integrations")
    ]
    return workspaces, siblings if len(siblings) > 1 else []
