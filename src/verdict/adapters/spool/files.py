"""The names and locks of a spool's files."""

import os
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from verdict.domain.receipts import NAME
from verdict.domain.spool import Segment, SegmentState

_FILE_NAME = re.compile(rf"verdict-agent-({NAME.pattern})-([0-9]{{6}})\.({'|'.join(SegmentState)})")


def path_of(directory: Path, segment: Segment, state: SegmentState | None = None) -> Path:
    return directory / f"{segment.name}.{state or segment.state}"


def list_segments(directory: Path) -> list[Segment]:
    """Other files, and links to files, are no part of the spool."""
    segments = {}
    with os.scandir(directory) as entries:
        for entry in entries:
            if (parts := _FILE_NAME.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):  # sealed or shipped meanwhile
                    facts = entry.stat()
                    modified_at = datetime.fromtimestamp(facts.st_mtime, UTC)
                    state = SegmentState(parts[3])
                    segments[entry.name] = Segment(parts[1], int(parts[2]), state, facts.st_size, modified_at)
    return [segments[name] for name in sorted(segments)]


def open_segment(directory: Path, segment: Segment) -> BinaryIO:
    """Follows a segment that has been renamed since it was listed. Raises FileNotFoundError if it is gone."""
    states = list(SegmentState)
    for state in states[states.index(segment.state) : -1]:
        with suppress(FileNotFoundError):
            return path_of(directory, segment, state).open("rb")
    return path_of(directory, segment, states[-1]).open("rb")


def torn_bytes(file: BinaryIO) -> int:
    """The length of a last line that has no end."""
    size = end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - 2**16))
        if (found := file.read(end - start).rfind(b"\n")) >= 0:
            return size - (start + found + 1)
        end = start
    return size


def owner_only(path: str, flags: int) -> int:
    """An opener for files that nobody else may read."""
    return os.open(path, flags, 0o600)


def try_lock(descriptor: int) -> bool:
    """The lock lasts until the file is closed, however its process ends."""
    if sys.platform == "win32":  # There, a file that is open cannot be renamed, which serves as well.
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
