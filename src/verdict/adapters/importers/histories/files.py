"""Finding and reading transcripts, which may be compressed, duplicated or still growing."""

import io
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import IO

import zstandard

from verdict.adapters.importers.histories.claude_code import AGENT_PREFIX, ClaudeCodeReader
from verdict.adapters.importers.histories.codex import CodexReader
from verdict.adapters.importers.json_lines import UNFINISHED, json_objects
from verdict.adapters.values import Json
from verdict.domain.errors import InputError
from verdict.domain.ingest.histories.threads import Listing, Thread, ThreadReading, TranscriptFile
from verdict.domain.ingest.histories.transcript import Source
from verdict.domain.ingest.records import Skip
from verdict.domain.ports.ingest import Excerpt
from verdict.domain.values import clean_text, from_micros

_HOMES = {
    Source.CLAUDE_CODE: ("CLAUDE_CONFIG_DIR", (".claude", ".config/claude")),
    Source.CODEX: ("CODEX_HOME", (".codex",)),
}
_CLAUDE_HOME_SIGNS = ("history.jsonl", "settings.json", ".credentials.json")
_NOT_CLAUDE_FOLDERS = ("memory", "tool-results")
_NOT_CLAUDE_FILES = ("history.jsonl", "journal.jsonl")
_SESSION_FILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jsonl")
_CODEX_FOLDERS = ("sessions", "archived_sessions")
_ROLLOUT = re.compile(
    r"rollout-(?:\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-)?(?P<thread>.+?)(?:_[0-9a-f-]{36})?\.jsonl(?:\.zst)?"
)

_OnError = Callable[[OSError], None]

# A line can hold inline images, or a whole compacted history.
MAX_LINE_BYTES = 128 * 2**20
_BUFFER_BYTES = 2**20


class LocalHistoryFiles:
    """Finds and reads the transcripts on this machine."""

    def find(self, source: Source, root: Path | None) -> Listing:
        """Lists threads in the order that they were probably written in, which spares reading some twice.

        Only transcripts are listed: both tools keep credentials and settings beside them.
        """
        root = Path(os.path.abspath(root.expanduser())) if root else _default_root(source)  # noqa: PTH100
        problems: list[Skip] = []

        def note(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                problems.append(Skip(str(error.filename), "unreadable_file", error.strerror))

        files = defaultdict(list)
        try:
            for name, path in (_claude_files if source is Source.CLAUDE_CODE else _codex_files)(root, note):
                if file := _regular_file(path, note):
                    files[name, _session_above(path)].append(file)
        except OSError as error:
            note(error)
        threads = [
            Thread(source, name, tuple(sorted(found, key=lambda file: (file.path.name, file.path))), session)
            for (name, session), found in files.items()
        ]
        threads.sort(key=_likely_order)
        return Listing(source, root, os.path.isdir(root), threads, problems)  # noqa: PTH112

    def read(self, thread: Thread, excerpt: Excerpt) -> ThreadReading:
        written_at = from_micros(thread.files[0].modified_ns // 1000)
        skips: list[Skip] = []
        try:
            if thread.source is Source.CLAUDE_CODE:
                claude = ClaudeCodeReader(thread.name, written_at, excerpt)
                for file in thread.files:
                    claude.read(_records(file.path, skips))
                return claude.finish(skips)
            codex = CodexReader(thread.name, written_at, excerpt)
            for _, forms in groupby(thread.files, lambda file: file.path.name.removesuffix(".zst")):
                codex.read(_records(_fullest(list(forms)).path, skips))
            return codex.finish(skips)
        except OSError as error:
            raise InputError(error.strerror) from None
        except zstandard.ZstdError:
            raise InputError("it is not valid Zstandard data") from None


def _likely_order(thread: Thread) -> tuple[object, ...]:
    if thread.source is Source.CODEX:
        return (thread.files[0].path.name,)
    return thread.name.startswith(AGENT_PREFIX), thread.files[0].modified_ns, thread.name, thread.session


def _default_root(source: Source) -> Path:
    variable, names = _HOMES[source]
    if configured := os.environ.get(variable):
        return Path(configured).expanduser().absolute()
    homes = [Path.home() / name for name in names]
    return next((home for home in homes if home.is_dir()), homes[0])


def _claude_files(root: Path, on_error: _OnError) -> Iterator[tuple[str, Path]]:
    """The transcripts under Claude Code's home, its projects folder or one project's folder."""
    if (root / "projects").is_dir():
        root /= "projects"
    elif any((root / sign).exists() for sign in _CLAUDE_HOME_SIGNS) and root.name != "projects":
        return
    for path in _walk(root, on_error, _NOT_CLAUDE_FOLDERS):
        if path.suffix != ".jsonl" or path.name in _NOT_CLAUDE_FILES or path.name.startswith("."):
            continue
        in_project = path.parent.parent == root and path.parent.name != "subagents"
        if in_project or path.name.startswith(AGENT_PREFIX) or _SESSION_FILE.fullmatch(path.name):
            yield path.stem, path


def _session_above(path: Path) -> str:
    folder = next((each for each in path.parents if each.name == "subagents"), None)
    return clean_text(folder.parent.name) if folder and path.name.startswith(AGENT_PREFIX) else ""


def _codex_files(root: Path, on_error: _OnError) -> Iterator[tuple[str, Path]]:
    """The transcripts under Codex's home, its sessions folder or any folder of rollouts."""
    home = root.parent if root.name == "sessions" and root.is_dir() else root
    for folder in [home / name for name in _CODEX_FOLDERS if (home / name).is_dir()] or [root]:
        for path in _walk(folder, on_error):
            if match := _ROLLOUT.fullmatch(path.name):
                yield match["thread"], path


def _walk(top: Path, on_error: _OnError, without: tuple[str, ...] = ()) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top, onerror=on_error):
        subfolders[:] = [name for name in subfolders if name not in without]
        parent = Path(folder)
        yield from (parent / name for name in names)


def _regular_file(path: Path, on_error: _OnError) -> TranscriptFile | None:
    try:
        status = path.stat()
    except OSError as error:
        on_error(error)
        return None
    return TranscriptFile(path, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _records(path: Path, skips: list[Skip]) -> Iterator[Json]:
    with _open(path) as stream:
        for item in json_objects(stream, MAX_LINE_BYTES, growing=True):
            if not isinstance(item, Skip):
                yield item[1]
            elif item.reason != UNFINISHED:
                skips.append(Skip(f"{path}, {item.location}", "malformed_line", item.detail))


def _open(path: Path) -> IO[bytes]:
    if path.suffix != ".zst":
        return path.open("rb", _BUFFER_BYTES)
    frames = zstandard.ZstdDecompressor().stream_reader(path.open("rb"), read_across_frames=True)
    return io.BufferedReader(frames, _BUFFER_BYTES)


def _fullest(forms: list[TranscriptFile]) -> TranscriptFile:
    """The most complete copy of a file that is both live and archived, or both plain and compressed."""
    return forms[0] if len(forms) == 1 else max(forms, key=_content_bytes)


def _content_bytes(file: TranscriptFile) -> int:
    if file.path.suffix != ".zst":
        return file.size
    try:
        with _open(file.path) as stream:
            return sum(map(len, iter(lambda: stream.read(_BUFFER_BYTES), b"")))
    except zstandard.ZstdError:
        return 0
