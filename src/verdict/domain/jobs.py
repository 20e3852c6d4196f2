"""Background jobs, and the previews that must be approved before some of them start."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, field

from verdict.domain.errors import InputError
from verdict.domain.ids import new_id
from verdict.domain.retention import Deleted, Scrub
from verdict.domain.times import utc_now

MAX_RUNNING = 4
MAX_KEPT = 20
KEPT_FOR = timedelta(days=30)
# A job whose server has been silent for this long is taken for dead.
LEASE = timedelta(seconds=20)
PREVIEW_MINUTES = 15

SERVER_STOPPED = (
    "The server that ran this job stopped before it was done. "
    "What it had finished is kept. Start it again to do the rest"
)


class Job(Struct, frozen=True):
    """Work that outlasts a request. `result` is what the work returned, if its `kind` keeps a result."""

    kind: str
    title: str
    job_id: str = field(default_factory=new_id)
    status: Literal["running", "done", "failed", "cancelled"] = "running"
    progress: str = ""
    result: object = None
    error: str | None = None
    started_at: datetime = field(default_factory=utc_now)
    finished_at: datetime | None = None


class Pruned(Struct, frozen=True):
    """The result of deleting by age. `scrub` is None if nothing was deleted."""

    deleted: Deleted
    scrub: Scrub | None


class SavedPolicy(Struct, frozen=True):
    """The result of previewing a monitor's policy, which is stored with the monitors."""

    policy_id: str


class StoredPreview(Struct, frozen=True):
    """A preview that can still be approved.

    Only a digest of the request is kept, so that nothing typed or uploaded reaches the store. `limits` is the JSON
    of what the preview showed, such as a cutoff, and `size` says how much work that is.
    """

    kind: str
    request_digest: str
    limits: str
    size: int
    expires_at: datetime
    preview_id: str = field(default_factory=new_id)


class NotPreviewedError(InputError):
    """There is no preview to approve."""

    def __init__(self) -> None:
        super().__init__(
            f"Preview exactly this first. A preview can be approved once, within {PREVIEW_MINUTES} minutes"
        )
