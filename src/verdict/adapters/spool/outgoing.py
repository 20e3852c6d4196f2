"""The spools in which an application's records wait for a server.

A key decides the tenant, so each server and key has a folder, and nothing is sent under a key by accident.
"""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from verdict.adapters.spool import files
from verdict.domain.ingest.spool import SpoolFileState, SpoolWriteError, digest
from verdict.domain.values import stable_id

_MAX_BYTES = 2**30
_FOLDER_NAME = re.compile(r"([0-9a-f]{64})-([0-9a-f]{16})")


class OutgoingSpools:
    """One server's folders. Each is named after the digest of a key, and the application that wrote it."""

    def __init__(self, root: Path | None, server: str, key: str | None, application: str) -> None:
        self._parent = (root or _private_root()) / stable_id(server)[:16]
        self.key_digest = digest((key or "").encode())
        self._application = stable_id(application)[:16]
        self.own = self._parent / f"{self.key_digest}-{self._application}"

    def others(self) -> list[tuple[Path, str, bool]]:
        """Each other folder that holds records, its key's digest, and whether this application wrote it."""
        found = []
        for folder in sorted(self._parent.iterdir()) if self._parent.is_dir() else ():
            with suppress(OSError, SpoolWriteError):  # another user's
                files.check_owner(folder)
                parts = _FOLDER_NAME.fullmatch(folder.name)
                if parts and folder != self.own and files.list_spool_files(folder):
                    found.append((folder, parts[1], parts[2] == self._application))
        return found

    def usual_limit(self) -> int:
        """1 GiB, but at most half of the disk's room, since the application needs it more."""
        try:
            self.own.mkdir(0o700, parents=True, exist_ok=True)
            held = sum(each.size for each in files.list_spool_files(self.own))
            return min(_MAX_BYTES, (shutil.disk_usage(self.own).free + held) // 2)
        except OSError:
            return _MAX_BYTES

    def trim_rejected(self, max_bytes: int) -> None:
        """Keeps only the newest rejected files. Nobody tends this folder, and they would fill it for good."""
        rejected = [
            each for each in files.list_spool_files(self.own) if each.state is SpoolFileState.REJECTED
        ]
        for spool_file in sorted(rejected, key=lambda each: str(each.modified_at), reverse=True):
            max_bytes -= spool_file.size
            if max_bytes < 0:
                files.path_of(self.own, spool_file).unlink(missing_ok=True)


def _private_root() -> Path:
    """The first of the usual places that this user owns and can write to."""
    places = files.state_folders("outgoing")
    for root in places:
        with suppress(OSError, SpoolWriteError):
            root.mkdir(0o700, parents=True, exist_ok=True)
            files.check_owner(root)
            if os.access(root, os.W_OK):
                return root
    try:
        return Path(tempfile.mkdtemp(prefix="verdict-outgoing-"))
    except OSError:  # the first record will say why
        return places[0]
