"""The dashboard's sections and their pages."""

from msgspec import Struct

from verdict.domain.access import Caller
from verdict.entrypoints.web.settings import DashboardSettings

FIRST_RUN = "settings"

# In the order of the questions that Verdict answers. A section opens on its first page. A page that is not
# listed, such as an incident or a backtest, belongs to the listed one above it.
_SECTIONS = {
    ("Overview", "Is anything wrong?"): {"overview": "Summary", "monitor": "Monitors", "report": "Report"},
    ("Explore", "What caused it?"): {
        "explore": "Traces",
        "explore/requests": "Requests",
        "explore/sessions": "Sessions",
        "explore/runs": "Agent runs",
        "monitor/compare": "Compare",
        "monitor/prompts": "Prompts",
        "monitor/segments": "Clusters",
    },
    ("Test a fix", "Does my fix work?"): {
        "replay": "Replays",
        "replay/datasets": "Datasets and probes",
        "monitor/releases": "Releases",
    },
    ("Evaluate", "Are the answers good?"): {
        "evaluate": "Pass rates",
        "evaluate/scores": "Scores",
        "evaluate/run": "Run a judge",
        "evaluate/label": "Label",
        "evaluate/health": "Judge health",
        "evaluate/inspect": "Inspect JSON",
    },
    ("Settings", ""): {
        "settings": "Data sources",
        "settings/notices": "Notices",
        "monitor/schedule": "Schedule",
        "settings/retention": "Retention",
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
    """A link in the menu."""

    page: str
    label: str
    current: bool


class Section(Struct, frozen=True):
    """The pages that answer one question."""

    name: str
    question: str
    links: list[NavLink]

    @property
    def current(self) -> bool:
        return any(link.current for link in self.links)


def navigation(path: str, settings: DashboardSettings, caller: Caller) -> list[Section]:
    """The sections, with the pages that this visitor can use. A path belongs to its longest known prefix."""
    here = path.removeprefix("/dashboard").strip("/") or "overview"
    known = (page for pages in _SECTIONS.values() for page in pages if f"{here}/".startswith(f"{page}/"))
    current = max(known, key=len, default="")
    offered = {"settings/keys": caller.may_manage_keys, "settings/integrations": settings.operations_url}

    def links(pages: dict[str, str]) -> list[NavLink]:
        return [
            NavLink(page, label, page == current)
            for page, label in pages.items()
            if offered.get(page, True) and caller.has("admin" if is_for_admins(page) else "read")
        ]

    return [Section(*title, found) for title, pages in _SECTIONS.items() if (found := links(pages))]
