"""Writing small coding-agent histories, and reading back what an import made of them."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

from verdict.domain.ingest.histories.transcript import Source

START = datetime(2026, 8, 3, 9, tzinfo=UTC)


def write_lines(path, records, minute=0):
    """Records without a time get one, a second apart from `minute` on."""
    path.parent.mkdir(parents=True, exist_ok=True)
    times = ((START + timedelta(minutes=minute, seconds=n)).isoformat() for n in range(len(records)))
    lines = (json.dumps({"timestamp": at, **record}) for at, record in zip(times, records, strict=True))
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def user(uuid, content, **fields):
    return {"type": "user", "uuid": uuid, "message": {"role": "user", "content": content}, **fields}


def reply(message_id, *blocks, output=10, stop="end_turn", **fields):
    message = {
        "id": message_id,
        "model": "claude-sonnet-4-5-20250929",
        "content": [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks],
        "stop_reason": stop,
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": output},
    }
    return {"type": "assistant", "uuid": f"{message_id}-{output}", "message": message, **fields}


def tool_use(call_id, name="Bash", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(call_id, text, is_error=False):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
    return user(f"result-{call_id}", [block])


def meta(thread, **fields):
    return {"type": "session_meta", "payload": {"id": thread, **fields}}


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def count(total, last=None):
    usages = {"total_token_usage": total, "last_token_usage": last}
    return event(
        "token_count",
        info={name: {"input_tokens": n, "output_tokens": n // 10} for name, n in usages.items() if n},
    )


def task(turn_id, prompt, *records):
    start = event("task_started", turn_id=turn_id), event("user_message", message=prompt)
    return [*start, *records, event("task_complete", turn_id=turn_id, last_agent_message="Done.")]


class Histories:
    """A Claude Code home and a Codex home, imported and exported through the command line."""

    def __init__(self, cli, storage, folder):
        self._cli = cli
        self.storage = storage
        self.roots = {source: folder / source.value for source in Source}
        for root in self.roots.values():
            root.mkdir(parents=True)

    def claude(self, name, *records, minute=0):
        return write_lines(
            self.roots[Source.CLAUDE_CODE] / "projects/shop" / f"{name}.jsonl", records, minute
        )

    def codex(self, name, *records, minute=0):
        path = f"sessions/2026/08/03/rollout-2026-08-03T09-{minute:02}-00-{name}.jsonl"
        return write_lines(self.roots[Source.CODEX] / path, records, minute)

    def scan(self, *flags, **options):
        roots = "--claude-root", self.roots[Source.CLAUDE_CODE], "--codex-root", self.roots[Source.CODEX]
        return self._cli.json("import", "local", *roots, "--storage", self.storage, *flags, **options)

    def runs(self):
        return {run["run_id"]: run for run in self._cli.export("runs", self.storage)}

    def traces(self):
        return {trace["response_id"]: trace for trace in self._cli.export("traces", self.storage)}

    def requests(self):
        return {
            name: [turn["user_request_redacted"] for turn in run["turns"]]
            for name, run in self.runs().items()
        }


def events_of(run, kind):
    return [each for turn in run["turns"] for each in turn["events"] if each["event_type"] == kind]


def tokens_of(run, name="input_tokens"):
    return sum(turn[name] or 0 for turn in run["turns"])


def tally(run):
    """A run in the terms of the reference answers."""
    child = run["agent_name"].endswith("subagent")
    named = Counter(each["attributes"].get("name") for turn in run["turns"] for each in turn["events"])
    calls, results = events_of(run, "tool_call"), events_of(run, "tool_result")
    responses = [each["attributes"] for each in events_of(run, "model_call")]
    complete = [each for each in responses if each["usage_basis"] == "complete"]
    cached, written = tokens_of(run, "cached_input_tokens"), tokens_of(run, "cache_write_input_tokens")
    prompts = sum(turn["request_state"] == "present" for turn in run["turns"]) + named["further_prompt"]
    claude = run["session"]["source_kind"] == "claude-code"
    return {
        "child_runs" if child else "runs": 1,
        "child_prompts" if child else "user_turns": prompts,
        "task_turns": len(run["turns"]),
        "tool_calls": len(calls),
        "tool_errors": sum(each["status"] == "failed" for each in results),
        "tool_calls_without_result": len(calls) - len(results),
        "failed_commands": sum(each["status"] == "failed" for each in events_of(run, "command")),
        "model_responses": len(responses),
        "responses_without_stop_reason": len(responses) - len(complete),
        "input_tokens": tokens_of(run) - (cached + written if claude else 0),
        "output_tokens": tokens_of(run, "output_tokens"),
        "cache_read_tokens": cached,
        "cache_write_tokens": written,
        "reasoning_tokens": tokens_of(run, "reasoning_output_tokens"),
        "output_tokens_of_complete_responses": sum(each["output_tokens"] for each in complete),
        "interruptions": named["interrupted"],
        "api_errors": named["api_error"],
        "failed_turns": sum(turn["status"] == "failed" for turn in run["turns"]),
        "compactions": named["compaction"],
    }
