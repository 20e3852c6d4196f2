"""The dashboard's sections and their pages."""

from msgspec import Struct

from verdict.domain.access import Caller
from verdict.entrypoints.web.settings import DashboardSettings

FIRST_RUN = "settings"

# A section opens on its first page.
_SECTIONS = {
    "Overview": {"overview": "Overview"},
    "Explore": {
        "explore": "Traces",
        "explore/requests": "Requests",
        "explore/sessions": "Sessions",
        "explore/runs": "Agent runs",
    },
    "Evaluate": {
        "evaluate": "Pass rates",
        "evaluate/scores": "Scores",
        "evaluate/run": "Run a judge",
        "evaluate/label": "Label",
        "evaluate/health": "Judge health",
        "evaluate/inspect": "Inspect JSON",
    },
    "Monitor": {
        "monitor": "Status",
        "monitor/releases": "Releases",
        "monitor/compare": "Compare",
        "monitor/prompts": "Prompts",
        "monitor/backtest": "Backtest",
        "monitor/policy": "Monitor settings",
        "monitor/segments": "Clusters",
        "monitor/schedule": "Schedule",
    },
    "Replay": {"replay": "Replays", "replay/datasets": "Datasets and probes"},
    "Report": {"report": "Report"},
    "Settings": {
        "settings": "Data sources",
        "settings/retention": "Retention",
        "settings/notices": "Notices",
        "settings/integrations": "Integrations",
        "settings/keys": "Keys",
        "settings/audit": "Audit log",
    },
}
# These, and the pages below them, have nothing for the role `read`, whose pages do not link to them.
_FOR_ADMINS = ("evaluate/run", "evaluate/label", "evaluate/inspect", "monitor/policy", "settings")


def is_for_admins(page: str) -> bool:
    return f"{page}/".startswith(tuple(f"{each}/" for each in _FOR_ADMINS))


class NavLink(Struct, frozen=True):
    """A link in the navigation bar."""

    page: str
    label: str
    current: bool


def navigation(path: str, settings: DashboardSettings, caller: Caller) -> tuple[list[NavLink], list[NavLink]]:
    """Links to the sections, and to the pages of the current one. A path belongs to its longest known prefix."""
    here = path.removeprefix("/dashboard").strip("/") or "overview"
    known = (page for pages in _SECTIONS.values() for page in pages if f"{here}/".startswith(f"{page}/"))
    current = max(known, key=len, default="")
    sections = [NavLink(next(iter(pages)), name, current in pages) for name, pages in _SECTIONS.items()]
    siblings = [
        NavLink(page, label, page == current)
        for pages in _SECTIONS.values()
        for page, label in pages.items()
        if current in pages and (settings.operations_url or page != "settings/integrations")
    ]
    hidden = () if caller.may_manage_keys else ("settings/keys",)
    sections, siblings = (
        [
            link
            for link in links
            if link.page not in hidden and caller.has("admin" if is_for_admins(link.page) else "read")
        ]
        for links in (sections, siblings)
    )
    return sections, siblings if len(siblings) > 1 else []
