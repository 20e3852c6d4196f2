"""What one request may see and do."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from verdict.app.jobs import Job, Work
from verdict.domain.errors import InputError
from verdict.entrypoints.desk import Desk
from verdict.entrypoints.wiring.store import Store


class Workspace(Struct, frozen=True):
    """The tenant is the server's or the host application's choice, never the browser's.

    `local`: the visitor is at the server's machine, and so may name its paths, stores and variables.
    """

    store: Store
    tenant_id: str
    desk: Desk
    local: bool

    def require_local(self, deed: str) -> None:
        if not self.local:
            raise InputError(f"{deed} needs a dashboard that the verdict command serves on your own machine")

    def server_path(self, written: str | Path) -> Path:
        """A path that a visitor named, made absolute. It need not exist."""
        self.require_local("Naming a path on the server")
        try:
            path = Path(written).expanduser().resolve()
            # Raises for a name that is too long, or a folder that may not be entered.
            path.exists()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"That path cannot be used: {getattr(error, 'strerror', error)}") from None
        return path

    def offer(self, kind: str, subject: object, held: object = None) -> None:
        self.desk.approvals.offer(self.tenant_id, kind, (self.store, subject), held)

    def approve(self, kind: str, subject: object) -> Any:
        """A preview of one store approves nothing in another."""
        return self.desk.approvals.approve(self.tenant_id, kind, (self.store, subject))

    def start(self, kind: str, title: str, work: Work) -> Job:
        return self.desk.jobs.start(self.tenant_id, kind, title, work)

    def job(self, job_id: str) -> Job | None:
        return self.desk.jobs.find(self.tenant_id, job_id)
