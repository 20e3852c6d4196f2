"""How often a replay is right, and how fast it runs: python -m benchmarks.replay rates|loopback|drift|speed

`rates [RUNS] [FIRST_SEED]` gives the noisy model's answers straight to the tests, and `loopback` serves the same
answers over HTTP to `verdict.replay`. `drift CSV` serves GPT-4's answers of March and June 2023, from Chen, Zaharia
and Zou (arXiv:2307.09009). `speed [PAIRS] [PAIRS_IN_TURN]` times the command against a model that takes 200 ms.
"""

import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import verdict
from tests.support.primes import JUNE, MARCH
from tests.support.providers import DUMMY_KEY, Answer, ProviderServer, Received
from tests.support.replays import NEW, OLD, NoisyModel, asked, call, write_questions
from verdict.domain.replay import model
from verdict.domain.replay.results import PairedRules, compare_pairs

PAIRS = 200
# The original's and the candidate's refusals.
SCENARIOS = {
    "equal, 2%": (0.02, 0.02),
    "equal, 20%": (0.2, 0.2),
    "2% to 12%": (0.02, 0.12),
    "2% to 7%, the margin": (0.02, 0.07),
    "20% to 25%, the margin": (0.2, 0.25),
}


def simulated(refusals, seed, turns=1):
    """With `turns`, a conversation's calls all get the same answer from one side, which is the hardest case."""
    noisy, timing = NoisyModel(dict(zip((OLD, NEW), refusals, strict=True)), seed), random.Random(seed)

    def answer(name, number):
        said = noisy(Received("", {}, {"model": name, "messages": [{"content": f"Question {number}"}]}))
        measures = {"latency_ms": timing.lognormvariate(6.5, 0.4), "cost_usd": said.output_tokens * 1e-6}
        return model.Answer(
            text=said.text, finish_reason="stop", output_tokens=said.output_tokens, **measures
        )

    answers = [(answer(OLD, number), answer(NEW, number)) for number in range(PAIRS // turns)]
    pairs = [
        model.Pair(at, call(at, session_id=f"s{at // turns}"), *answers[at // turns]) for at in range(PAIRS)
    ]
    return compare_pairs(pairs, PairedRules()).result


def served(refusals, seed):
    noisy = NoisyModel(dict(zip((OLD, NEW), refusals, strict=True)), seed)
    with tempfile.TemporaryDirectory() as folder, ProviderServer(noisy) as server:
        questions = write_questions(Path(folder, "set.jsonl"), PAIRS)
        return verdict.replay(questions, model=NEW, base_url=f"{server.url}/v1", storage="memory://").result


def rates(runs=200, first=10_000):
    seeds = range(int(first), int(first) + int(runs))
    for turns in (1, 4):
        for name, refusals in SCENARIOS.items():
            results = Counter(simulated(refusals, seed, turns) for seed in seeds)
            print(f"{name}, conversations of {turns}: {dict(sorted(results.items()))}", flush=True)


def loopback(runs=200, first=10_000):
    seeds = range(int(first), int(first) + int(runs))
    for name in ("equal, 2%", "2% to 12%", "2% to 7%, the margin"):
        results = [served(SCENARIOS[name], seed) for seed in seeds]
        same = sum(
            each == simulated(SCENARIOS[name], seed) for seed, each in zip(seeds, results, strict=True)
        )
        print(f"{name}: {dict(Counter(results))}; {same} of {len(seeds)} as without the server", flush=True)


def correct(trace):
    text = trace.response_redacted.lower()
    said = re.findall(r"\[(yes|no)\]", text) or re.findall(r"\b(yes|no)\b", text)
    return said[-1:] == [trace.tags["expected"].lower()]


def drift(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    answers = {(row["model"], row["query"]): row["answer"] for row in rows}
    with (
        tempfile.TemporaryDirectory() as folder,
        ProviderServer(lambda request: Answer(answers[request.body["model"], asked(request)])) as server,
    ):
        questions = Path(folder, "primes.jsonl")
        lines = (
            {"prompt": row["query"], "expected": row["ref_answer"]} for row in rows if row["model"] == MARCH
        )
        questions.write_text("\n".join(map(json.dumps, lines)))
        sides = {"original_model": MARCH, "model": JUNE, "base_url": f"{server.url}/v1"}
        result = verdict.replay(questions, scorers=[correct], storage="memory://", **sides)
    print(result.result, result.summary, *(each.description for each in result.differences), sep="\n")


def seconds_to_replay(pairs, *flags):
    calls = []

    def slow(request):
        calls.append(time.perf_counter())
        time.sleep(0.2)
        return Answer()

    with tempfile.TemporaryDirectory() as folder, ProviderServer(slow) as server:
        questions = write_questions(Path(folder, "set.jsonl"), pairs)
        command = f"-m verdict replay --model {NEW} --base-url {server.url}/v1 --yes --json".split()
        started = time.perf_counter()
        done = subprocess.run(
            [
                sys.executable,
                *command,
                "--dataset",
                questions,
                "--storage",
                Path(folder, "verdict.db"),
                *flags,
            ],
            env={**os.environ, "OPENAI_API_KEY": DUMMY_KEY},
            capture_output=True,
            check=True,
        )
        whole = time.perf_counter() - started
    assert json.loads(done.stdout)["pairs"] == pairs == len(calls) / 2
    return whole, (calls[-1] - calls[0]) / (len(calls) - 1)


def speed(pairs=500, in_turn=None):
    pairs, in_turn = int(pairs), int(in_turn or pairs)
    together, _ = seconds_to_replay(pairs)
    sample, per_call = seconds_to_replay(in_turn, "--concurrency", "1")
    slow = sample + 2 * (pairs - in_turn) * per_call
    print(
        f"{together:.1f} s; one at a time {slow:.0f} s, from {in_turn} pairs; {slow / together:.1f} times sooner"
    )


if __name__ == "__main__":
    {"rates": rates, "loopback": loopback, "drift": drift, "speed": speed}[sys.argv[1]](*sys.argv[2:])
