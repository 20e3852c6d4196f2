"""Each provider API behind one face, so that a test is written once for all of them, sync and async."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

QUESTION = "Where is my order?"
SYSTEM = "Be brief."


@dataclass
class Api:
    provider: str
    model: str
    create: Callable
    request: Callable
    text: Callable
    finish_reason: str

    def call(self, client, question=QUESTION, **more):
        return self.create(client)(model=self.model, **self.request(question) | more)

    def stream(self, client, **more):
        if self.provider == "google":
            return client.models.generate_content_stream(model=self.model, **self.request(QUESTION) | more)
        return self.call(client, stream=True, **more)


def user(text):
    return {"role": "user", "content": text}


APIS = {
    "chat": Api(
        "openai",
        "gpt-4o",
        lambda client: client.chat.completions.create,
        lambda text: {"messages": [{"role": "system", "content": SYSTEM}, user(text)], "max_tokens": 50},
        lambda reply: reply.choices[0].message.content,
        "stop",
    ),
    "responses": Api(
        "openai",
        "gpt-4o",
        lambda client: client.responses.create,
        lambda text: {"instructions": SYSTEM, "input": text, "max_output_tokens": 50},
        lambda reply: reply.output_text,
        "completed",
    ),
    "messages": Api(
        "anthropic",
        "claude-haiku-4-5",
        lambda client: client.messages.create,
        lambda text: {"system": SYSTEM, "messages": [user(text)], "max_tokens": 50},
        lambda reply: reply.content[0].text,
        "end_turn",
    ),
    "gemini": Api(
        "google",
        "gemini-2.5-flash",
        lambda client: client.models.generate_content,
        lambda text: {"contents": text, "config": {"system_instruction": SYSTEM, "max_output_tokens": 50}},
        lambda reply: reply.text,
        "STOP",
    ),
}
CHAT = APIS["chat"]


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def read(stream, count=None):
    """The next events of a stream of either kind, or all the rest."""
    events = []
    if hasattr(stream, "__aiter__"):
        async for event in stream:
            events.append(event)
            if len(events) == count:
                break
    else:
        for event in stream:
            events.append(event)
            if len(events) == count:
                break
    return events


async def close(stream):
    await done((getattr(stream, "aclose", None) or stream.close)())


class Entered:
    """`async with` for a context manager of either kind."""

    def __init__(self, manager):
        self._manager = manager
        self._is_async = hasattr(manager, "__aenter__")

    async def __aenter__(self):
        return await self._manager.__aenter__() if self._is_async else self._manager.__enter__()

    async def __aexit__(self, *error):
        return await self._manager.__aexit__(*error) if self._is_async else self._manager.__exit__(*error)
