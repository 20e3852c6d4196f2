"""Segments as a producer would leave them."""

import json

from verdict.adapters.spool.files import encode_line as line

__all__ = ["line", "lines_in", "write_segment"]


def write_segment(spool, number, *lines, state="jsonl", producer="p1"):
    spool.mkdir(exist_ok=True)
    path = spool / f"verdict-agent-{producer}-{number:06}.{state}"
    path.write_bytes(b"".join(lines))
    return path


def lines_in(spool):
    paths = sorted(spool.glob("verdict-agent-*"))
    return [json.loads(each) for path in paths for each in path.read_bytes().splitlines()]
