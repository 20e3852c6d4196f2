"""Where each side sends a recorded call, and with which system prompt."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from verdict.domain.ports.judge import CompletionRequest
from verdict.domain.replay.model import DEMO_PROVIDER, ReplaySettings, Side
from verdict.domain.scores.planning import thinking_room
from verdict.domain.traces.model import Trace

# The user's own function.
TARGET_PROVIDER = "target"
# For a call that set no limit. Without one, no budget could be kept.
_ANSWER_TOKENS = 4096
_RECORDED_AS = {"gemini": "google", "google_genai": "google", "gcp.gemini": "google", "gcp.gen_ai": "google"}
_FAMILIES = {
    "openai": re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt-|o\d)"),
    "anthropic": re.compile(r"claude-"),
    "google": re.compile(r"(models/)?gemini-"),
}


class Route(Struct, frozen=True):
    provider: str
    model: str
    base_url: str | None = None


def routes(settings: ReplaySettings, call: Trace, fallback: str | None) -> tuple[Route, Route] | str:
    """The original's and the candidate's routes, or why the call is left out.

    `fallback` is the provider for a model that nothing else places. Text never goes to a provider by a guess.
    """
    original, candidate = settings.original, settings.candidate
    recorded = (call.provider or "").lower()
    recorded = _RECORDED_AS.get(recorded, recorded)
    model = original.model or call.request_model or call.response_model
    if settings.is_demo:
        return Route(DEMO_PROVIDER, model or "demo"), Route(DEMO_PROVIDER, candidate.model or model or "demo")
    if not (model or original.target):
        return "no_model"
    model = model or ""
    usual = recorded if recorded in _FAMILIES else None
    provider = original.provider
    if original.base_url:
        provider = provider or (usual if usual == candidate.provider else None) or "openai"
    elif original.model or not recorded:
        provider = provider or _family(model)
    first = _route(original, provider or usual or fallback, model, original.base_url)

    provider = candidate.provider or (first.provider if first and not original.target else usual)
    if not candidate.provider and candidate.base_url != original.base_url and candidate.base_url:
        provider = "openai"
    elif not candidate.provider and candidate.model and not candidate.base_url:
        provider = _family(candidate.model) or (None if original.base_url else provider)
    stays = not (candidate.model or candidate.provider)
    if stays and original.target and not candidate.target:
        return (first, first) if first else "unknown_provider"
    url = candidate.base_url or (original.base_url if stays else None)
    second = _route(candidate, provider or fallback, candidate.model or model, url)
    return (first, second) if first and second else "unknown_provider"


def request_for(recorded: CompletionRequest, call: Trace, route: Route, *sides: Side) -> CompletionRequest:
    """The recorded request for this route, with the prompt of each side in turn."""
    messages = recorded.messages
    for side in sides:
        messages = _prompted(messages, side)
    roomy = max(_ANSWER_TOKENS, 2 * (call.output_tokens or 0)) + thinking_room(route.model)
    return replace(recorded, model=route.model, messages=messages, max_tokens=call.max_tokens or roomy)


def system_prompt(request: CompletionRequest) -> str:
    return "\n\n".join(each["content"] for each in request.messages if each["role"] == "system")


def label(side: Side, taken: list[Route]) -> str:
    """A side for people, such as: gpt-5-mini (openai), with a new system prompt."""
    names = sorted(
        {
            each.model if each.provider == TARGET_PROVIDER else f"{each.model} ({each.provider})"
            for each in taken
        }
    )
    said = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
    if side.server and not side.target:
        said += f" at {side.server}"
    if side.system_prompt or side.prompt_edits:
        said += f", with {'a new' if side.system_prompt else 'an edited'} system prompt"
    return said


def _route(side: Side, provider: str | None, model: str, base_url: str | None) -> Route | None:
    if side.target:
        return Route(TARGET_PROVIDER, side.target)
    return Route(provider, model, base_url) if provider and model else None


def _family(model: str) -> str | None:
    return next((name for name, pattern in _FAMILIES.items() if pattern.match(model.lower())), None)


def _prompted(messages: list[dict[str, Any]], side: Side) -> list[dict[str, Any]]:
    if side.system_prompt:
        others = (each for each in messages if each["role"] != "system")
        messages = [{"role": "system", "content": side.system_prompt}, *others]
    for old, new in side.prompt_edits:
        messages = [
            each | {"content": each["content"].replace(old, new)} if each["role"] == "system" else each
            for each in messages
        ]
    return messages
