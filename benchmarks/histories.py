"""Imports a generated coding-agent history, then scans it again: `python -m benchmarks.histories`.

Three quarters of the bytes are Claude Code's and the rest Codex's. Every tenth session is a fork that copies
the one before. Each scan is the real command in a process of its own, so its time includes starting up.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import click

from tests.support import histories as h

_WORDS = "cart total price order item tax ship user cache index parse value result error check".split()  # noqa: SIM905


class Generator:
    def __init__(self, seed):
        self._rng = random.Random(seed)
        self._lines = [self._code_line() for _ in range(50_000)]
        self.counts = Counter()

    def claude_turn(self):
        yield self._enveloped(h.user(self._id(), self._prose(30)))
        for _ in range(self._rng.randint(1, 15)):
            response, call, output = self._id(), self._id(), self._output()
            use = h.tool_use(call, self._rng.choice(("Bash", "Read", "Grep")), command=self._code_line())
            thinking = {
                "type": "thinking",
                "thinking": self._prose(80),
                "signature": self._rng.randbytes(300).hex(),
            }
            yield self._enveloped(h.reply(response, thinking, output=1, stop=None))
            yield self._enveloped(h.reply(response, use, output=200, stop="tool_use"))
            yield self._enveloped(h.tool_result(call, output) | {"toolUseResult": {"stdout": output}})
            self.counts["tool calls"] += 1
        yield self._enveloped(h.reply(self._id(), self._prose(120)))

    def codex_turn(self):
        work = []
        for _ in range(self._rng.randint(1, 15)):
            call, output = self._id(), self._output()
            self.counts.update({"tool calls": 1, "Codex input tokens": 9000})
            work += [
                h.item("reasoning", encrypted_content=self._rng.randbytes(600).hex()),
                h.item(
                    "function_call",
                    call_id=call,
                    name="shell",
                    arguments=json.dumps({"cmd": self._code_line()}),
                ),
                h.event("exec_command_end", call_id=call, exit_code=0, aggregated_output=output),
                h.item("function_call_output", call_id=call, output=f"Exit code: 0\nOutput:\n{output}"),
                *[h.count(self.counts["Codex input tokens"], 9000)] * 2,
            ]
        return h.task(self._id(), self._prose(30), *work)

    def fill(self, folder, size, is_claude):
        written, number, earlier = 0, 0, []
        while written < size:
            number += 1
            name, forks = self._id(), number % 10 == 0
            turns = range(min(300, int(self._rng.lognormvariate(2, 1)) + 1))
            own = [
                record for _ in turns for record in (self.claude_turn() if is_claude else self.codex_turn())
            ]
            records = [*earlier[1], *own] if forks else own
            if is_claude:
                path = h.write_lines(folder / f"projects/p{number % 20}/{name}.jsonl", records, 600 * number)
            else:
                meta = h.meta(name, forked_from_id=earlier[0] if forks else None)
                stamp = f"{2026 + number // 3600}-01-01T00-{number // 60 % 60:02}-{number % 60:02}"
                path = h.write_lines(
                    folder / f"sessions/rollout-{stamp}-{name}.jsonl", [meta, *records], 600 * number
                )
            earlier = name, own
            written += path.stat().st_size
            self.counts["files"] += 1
            self.counts["largest file"] = max(self.counts["largest file"], path.stat().st_size)

    def _enveloped(self, record):
        return record | {
            "uuid": self._id(),
            "parentUuid": self._id(),
            "cwd": "/work/shop",
            "version": "2.1.114",
        }

    def _output(self):
        """A median of about 1.5 KB, with a long tail."""
        lines = self._rng.choices(self._lines, k=min(2000, int(self._rng.lognormvariate(3.5, 1.4)) + 1))
        return "\n".join(f"{number:>5}\t{line}" for number, line in enumerate(lines, 1))

    def _code_line(self):
        a, b, c, d = self._rng.choices(_WORDS, k=4)
        return f"    {a}_{b} = self.{c}({d}, {self._rng.randrange(1000)})"

    def _prose(self, words):
        return " ".join(self._rng.choices(_WORDS, k=words))

    def _id(self):
        return str(uuid.UUID(int=self._rng.getrandbits(128)))


def scan(folder, storage):
    roots = "--claude-root", folder / "claude", "--codex-root", folder / "codex"
    command = [sys.executable, "-m", "verdict", "import", "local", *roots, "--storage", storage]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        result = json.loads(process.stdout.read())
        _, _, used = os.wait4(process.pid, 0)
    return {
        "seconds": round(time.perf_counter() - started, 2),
        "cpu_seconds": round(used.ru_utime + used.ru_stime, 2),
        "peak_megabytes": round(used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
        "files_read": result["files_read"],
        "runs_stored": result["stored"],
    }


def stored_tool_calls(storage):
    command = [sys.executable, "-m", "verdict", "export", "runs", "--storage", storage]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        return sum(len(h.events_of(json.loads(line), "tool_call")) for line in process.stdout)


@click.command()
@click.option("--megabytes", default=1000, show_default=True)
@click.option("--storage", help="An empty store. [default: a temporary SQLite file]")
def main(megabytes, storage):
    with tempfile.TemporaryDirectory() as name:
        folder, generator = Path(name), Generator(seed=1)
        generator.fill(folder / "claude", megabytes * 750_000, is_claude=True)
        generator.fill(folder / "codex", megabytes * 250_000, is_claude=False)
        storage = storage or folder / "verdict.db"
        first, again = scan(folder, storage), scan(folder, storage)
        report = {
            "generated": generator.counts,
            "stored_tool_calls": stored_tool_calls(storage),
            "store_megabytes": round(sum(path.stat().st_size for path in folder.glob("verdict.db*")) / 1e6)
            or None,
            "import": first,
            "rescan": again,
            "load_average": round(os.getloadavg()[1], 1),
        }
    click.echo(json.dumps(report, indent=2))
    if (
        report["stored_tool_calls"] != generator.counts["tool calls"]
        or again["seconds"] > first["seconds"] / 20
    ):
        raise SystemExit(
            "A tool call was lost or doubled, or the rescan took over a twentieth of the import's time"
        )


if __name__ == "__main__":
    main()
