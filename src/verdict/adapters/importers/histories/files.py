"""Reading a thread's files, which may be compressed, duplicated or still growing."""

import io
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import IO

import zstandard

from verdict.adapters.importers.histories import finding
from verdict.adapters.importers.histories.claude_code import ClaudeCodeReader
from verdict.adapters.importers.histories.codex import CodexReader
from verdict.adapters.importers.json_lines import json_objects
from verdict.adapters.values import Json
from verdict.domain.errors import InputError
from verdict.domain.histories.threads import Reading, Thread, TranscriptFile
from verdict.domain.histories.transcript import Source
from verdict.domain.ports.histories import Excerpt
from verdict.domain.records import Skip
from verdict.domain.times import from_micros

# A line can hold inline images, or a whole compacted history.
MAX_LINE_BYTES = 128 * 2**20
_BUFFER_BYTES = 2**20


class LocalHistoryFiles:
    find = staticmethod(finding.find)

    def read(self, thread: Thread, excerpt: Excerpt) -> Reading:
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


def _records(path: Path, skips: list[Skip]) -> Iterator[Json]:
    with _open(path) as stream:
        for item in json_objects(stream, MAX_LINE_BYTES, growing=True):
            if isinstance(item, Skip):
                skips.append(Skip(f"{path}, {item.location}", "malformed_line", item.detail))
            else:
                yield item[1]


def _open(path: Path) -> IO[bytes]:
    if path.suffix != ".zst":
        return path.open("rb", _BUFFER_BYTES)
    frames = zstandard.ZstdDecompressor().stream_reader(path.open("rb"), read_across_frames=True)
    return io.BufferedReader(frames, _BUFFER_BYTES)


def _fullest(forms: list[TranscriptFile]) -> TranscriptFile:
    """One file can be there both live and archived, or plain and compressed, and one form may lag."""
    return forms[0] if len(forms) == 1 else max(forms, key=_content_bytes)


def _content_bytes(file: TranscriptFile) -> int:
    if file.path.suffix != ".zst":
        return file.size
    try:
        with _open(file.path) as stream:
            return sum(map(len, iter(lambda: stream.read(_BUFFER_BYTES), b"")))
    except zstandard.ZstdError:
        return 0
