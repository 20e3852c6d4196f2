"""`init(endpoint=)`: calls wait only for a spool on this host, and a thread ships it to the server."""

import math
import os
import re
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from verdict.adapters.spool.outgoing import OutgoingSpools
from verdict.adapters.spool.uploader import HttpUploader, server_url
from verdict.adapters.spool.writer import SpoolWriter
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Prepared
from verdict.entrypoints.defaults import API_KEY_VARIABLE, INSECURE_VARIABLE
from verdict.entrypoints.sdk.metrics import log
from verdict.entrypoints.sdk.outbox import OUTAGE_SECONDS, WAIT_SECONDS
from verdict.entrypoints.sdk.recorder import CaptureSettings
from verdict.entrypoints.sdk.shipping import BackgroundShipper
from verdict.entrypoints.sdk.spooling import SpoolOutbox

_KEY = re.compile(r"[ -~]{0,512}")
# An exit waits this long for a server that keeps storing, and this long for one that fails.
_EXIT_SECONDS = 20.0
_EXIT_OUTAGE_SECONDS = 0.5


class EndpointOutbox(SpoolOutbox):
    """An outbox whose spool is shipped from inside the process."""

    def __init__(
        self,
        endpoint: object,
        api_key: object,
        allow_insecure: bool,
        settings: CaptureSettings,
        root: Path | None,
        max_bytes: int | None,
    ) -> None:
        server, key = checked_address(endpoint, allow_insecure), checked_key(api_key)
        self._spools = OutgoingSpools(root, server, key, _application(settings))
        max_bytes = max_bytes or self._spools.usual_limit()
        self._build_shipper = partial(
            BackgroundShipper, self._spools, partial(HttpUploader, server, key), max_bytes
        )
        super().__init__(self._spools.own, max_bytes)

    def _start_empty(self) -> None:
        super()._start_empty()
        self._shipper = self._build_shipper(self.metrics)
        self._has_given_up = False

    async def _append(self, writer: SpoolWriter, records: Sequence[Prepared]) -> None:
        self._shipper.start()  # a forked child that records nothing needs no thread
        await writer.append(records)

    def resume(self) -> None:
        self._shipper.start()

    def flush(self, timeout: float | None = None, outage: float = OUTAGE_SECONDS) -> bool:
        """Waits until the server has answered for all that was put before."""
        if self.closed:
            return not self._shipper.has_backlog()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        if not super().flush(timeout, outage):
            return False
        if timeout is None:
            return self._shipper.wait(math.inf, outage, stall=outage)
        return self._shipper.wait(deadline - time.monotonic(), outage) or not self._shipper.has_backlog()

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._deliver_last(_EXIT_SECONDS)
            self._shipper.stop()

    def before_exit(self) -> None:
        super().before_exit()
        self._deliver_last(_EXIT_SECONDS)

    def before_signal(self) -> None:
        super().before_signal()
        self._deliver_last(WAIT_SECONDS)

    def before_fork(self) -> None:
        super().before_fork()
        if self._shipper.loading.acquire(timeout=WAIT_SECONDS):
            self._shipper.loading.release()

    def after_fork_in_child(self) -> None:
        self._shipper.disown()
        super().after_fork_in_child()

    def _deliver_last(self, seconds: float) -> None:
        # A process may end in several steps, and waits in vain only once.
        if self._has_given_up or self._shipper.wait(seconds, _EXIT_OUTAGE_SECONDS, stall=WAIT_SECONDS):
            return
        self._has_given_up = True
        if self._shipper.has_backlog():
            log.warning(
                "Verdict is stopping before the server has all its records. They wait in %s for its next start.",
                self._spools.own,
            )


def checked_address(endpoint: object, allow_insecure: bool) -> str:
    allow_insecure |= os.environ.get(INSECURE_VARIABLE, "").lower() in ("1", "true")
    allowed_by = f"set allow_insecure_http=True or {INSECURE_VARIABLE}=1"
    return server_url(endpoint, "endpoint", allow_insecure, allowed_by)


def checked_key(key: object) -> str | None:
    key = os.environ.get(API_KEY_VARIABLE, "") if key is None else key
    # A key that was read from a file ends in a newline.
    if not isinstance(key, str) or not _KEY.fullmatch(key.strip()):
        raise InputError(f"api_key, or {API_KEY_VARIABLE}, must be at most 512 printable ASCII characters")
    return key.strip() or None


def _application(settings: CaptureSettings) -> str:
    """What tells this application from the user's others, and stays the same when it is restarted."""
    try:
        folder = str(Path.cwd())
    except OSError:
        folder = ""
    return repr((settings.tenant_id, settings.service_name, settings.environment, folder))
