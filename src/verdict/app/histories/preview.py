"""What an import would read. No file is opened and no store is needed."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from verdict.domain.histories.threads import Listing
from verdict.domain.histories.transcript import Source
from verdict.domain.ports.histories import HistoryFiles
from verdict.domain.text import clean_text
from verdict.domain.times import from_micros

# The sources to read. None stands for the folder that the tool itself writes to.
Roots = Mapping[Source, Path | None]


class RootPreview(Struct, frozen=True):
    """The dates are those on which the files were last written."""

    source: Source
    root: str
    exists: bool
    files: int
    bytes: int
    oldest: datetime | None
    newest: datetime | None
    paths: list[str]
    problems: list[str]


class PreviewHistories:
    def __init__(self, files: HistoryFiles) -> None:
        self._files = files

    def run(self, roots: Roots) -> list[RootPreview]:
        """Blocks while it lists the folders."""
        return [_preview(self._files.find(source, root)) for source, root in roots.items()]


def _preview(listing: Listing) -> RootPreview:
    files = [file for thread in listing.threads for file in thread.files]
    dates = [from_micros(file.modified_ns // 1000) for file in files]
    return RootPreview(
        source=listing.source,
        root=_shown(listing.root),
        exists=listing.exists,
        files=len(files),
        bytes=sum(file.size for file in files),
        oldest=min(dates, default=None),
        newest=max(dates, default=None),
        paths=sorted(_shown(file.path) for file in files),
        problems=[clean_text(f"{skip.location}: {skip.detail}") for skip in listing.problems],
    )


def _shown(path: Path) -> str:
    return clean_text(str(path))
