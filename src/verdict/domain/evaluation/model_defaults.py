"""The token limit and temperature that a judge's model gets unless they are given."""

import re

# Room for the verdicts of a usual rubric.
ANSWER_TOKENS = 1024

_TOKENS_PER_DIMENSION = 80
_THINKING_TOKENS = 7168
# Models that do not think unless asked to. Any other may, so a new model needs no entry.
_ANSWERS_AT_ONCE = re.compile(
    r"gpt-(3|4)|claude-(2|3|instant|(haiku|sonnet|opus)-4)|gemini-(1|2\.0)|gemma-?[123]|llama-?[234]|qwen-?2|mixtral"
)
_THINKING_VARIANT = re.compile(r"think|reason|\br1\b|nemotron")
# Their makers warn that a low temperature makes them loop.
_KEEPS_ITS_TEMPERATURE = re.compile(r"gemini-([3-9]|[a-z-]+-latest)|deepseek-r1|qwen-?3|qwq")


def may_think(model: str) -> bool:
    return not _ANSWERS_AT_ONCE.search(model.lower()) or bool(_THINKING_VARIANT.search(model.lower()))


def default_max_tokens(model: str, dimensions: int) -> int:
    """Thinking counts against the limit, so a model that may think gets room for it."""
    return max(ANSWER_TOKENS, dimensions * _TOKENS_PER_DIMENSION) + _THINKING_TOKENS * may_think(model)


def default_temperature(model: str) -> float | None:
    """None leaves it to the provider."""
    return None if _KEEPS_ITS_TEMPERATURE.search(model.lower()) else 0.0
