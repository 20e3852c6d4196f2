"""Scripted judges. A response that holds the word `bad` fails, and one that holds `odd` is unclear."""

import json

from tests.support.providers import Answer
from verdict.adapters.prices import PriceTable
from verdict.app.scores.pipeline import JudgeSetup
from verdict.domain.scores.judging import DEFAULT_RUBRICS
from verdict.domain.scores.planning import PipelineConfig, RunLimits, Sampling
from verdict_eval import Judge, Rubric, RubricDimension
from verdict_eval.providers import CompletionResponse

RUBRIC = Rubric("quality", "1", (RubricDimension("correct", "The answer is right."),))


def reply(**verdicts):
    return json.dumps(
        {name: {"reasoning": f"It is {word}.", "verdict": word} for name, word in verdicts.items()}
    )


def passing(request=None):
    """For a ProviderServer."""
    return Answer(text=reply(**{name: "PASS" for each in DEFAULT_RUBRICS.values() for name in each.wording}))


class StatusError(Exception):
    def __init__(self, status_code):
        super().__init__(f"status {status_code}")
        self.status_code = status_code


class Scripted:
    """`before` sees each response first, and may block or raise. A call costs $0.001 in `pipeline`."""

    name = "scripted"

    def __init__(self, before=lambda response: None):
        self.before = before
        self.seen = []

    def complete(self, req):
        response = json.loads(req.messages[-1]["content"])["response"]
        self.seen.append(response)
        self.before(response)
        word = "FAIL" if "bad" in response else "UNCLEAR" if "odd" in response else "PASS"
        return CompletionResponse(reply(correct=word), 500, 500, "stop")


def pipeline(store, provider, *, model="m", rubric=RUBRIC, examples=(), sampling=None, limits=None, **config):
    prices = PriceTable({"m": {"input": 1, "output": 1}})
    bench = JudgeSetup(Judge(provider, model, rubric, max_tokens=1024), prices, "set", list(examples))
    config = PipelineConfig(sampling=Sampling(**sampling or {}), limits=RunLimits(**limits or {}), **config)
    return store.pipeline(config, bench)
