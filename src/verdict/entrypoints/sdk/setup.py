"""Starting and stopping capture."""

import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from verdict.adapters.capture.instrumentation import PROVIDERS, Instrumentation
from verdict.adapters.prices import OwnPrices, PriceTable
from verdict.adapters.spool.writer import SpoolWriter
from verdict.domain.errors import InputError
from verdict.domain.traces.context import INTENT, RESERVED_IDS, SESSION, TAGS, USER, WORKLOAD
from verdict.domain.traces.messages import is_system_message, system_prompt_fingerprint
from verdict.domain.traces.model import INTENT_TAG, RELEASE_TAG, UNKNOWN_SERVICE, WORKLOAD_TAG, Trace
from verdict.domain.values import LOCAL_TENANT, RULES_VARIABLE, checked_id, new_id
from verdict.entrypoints.defaults import DEFAULT_STORAGE, ENDPOINT_VARIABLE
from verdict.entrypoints.sdk import process
from verdict.entrypoints.sdk.agents.blocks import AGENT, BlockScope
from verdict.entrypoints.sdk.client import VerdictClient
from verdict.entrypoints.sdk.contexts import MAX_TAGS
from verdict.entrypoints.sdk.metrics import log
from verdict.entrypoints.sdk.outbox import Buffering
from verdict.entrypoints.sdk.recorder import (
    CaptureSettings,
    Recorder,
    get_recorder,
    installed_recorder,
    set_recorder,
)
from verdict.entrypoints.sdk.records import redaction_policy, shared_redactor
from verdict.entrypoints.sdk.spans import current_place
from verdict.entrypoints.sdk.spooling import SpoolOutbox, checked_folder, checked_limit
from verdict.entrypoints.sdk.storage import BufferedStorage, Storage, default_tenant, storage_at
from verdict.entrypoints.services import Services

if TYPE_CHECKING:
    from verdict.domain.redaction import RedactionRules


class RecordedCall(Struct, frozen=True):
    """A provider call in progress, whose trace will go to the recorder."""

    blank: Trace
    recorder: Recorder
    agent: BlockScope | None

    def deliver(self, trace: Trace) -> None:
        source = trace.provider or "a provider"
        if self.agent and (evidence := self.agent._evidence(trace)):
            self.recorder.offer([trace, evidence], source, self.agent._stream.mark_broken)
        else:
            self.recorder.offer([trace], source)


class CaptureHost:
    """Connects provider capture to the recorder: it chooses the calls, labels them and takes their traces."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.keeps_content = recorder.settings.capture_content
        self.keeps_every_call = recorder.settings.sample_rate >= 1
        self.error_text = recorder.error_text
        self.settle = recorder.settle
        self.asettle = recorder.asettle
        self.hurry = recorder.hurry
        self.spent = recorder.metrics.spent
        self.failed = recorder.metrics.failed

    def admit(self) -> RecordedCall | None:
        recorder, agent = self._recorder, AGENT.get()
        if get_recorder() is not recorder:
            return None
        # Even a call that is not kept uses up its ID, which the application has sent along with it.
        trace_id = _reserved_id() or new_id()
        if not (agent.sampled if agent else recorder.draw_sample()):
            return None
        settings, user = recorder.settings, USER.get()
        request_id, step, span_id = current_place()
        labels = {WORKLOAD_TAG: WORKLOAD.get(), INTENT_TAG: INTENT.get()}
        tags = {**settings.tags, **(TAGS.get() or {}), **(agent._stream.tags if agent else {})}
        blank = Trace(
            trace_id=trace_id,
            tenant_id=settings.tenant_id,
            service_name=settings.service_name,
            environment=settings.environment,
            session_id=(agent and agent.session_id) or SESSION.get(),
            user_id_hash=user and recorder.user_hash(user),
            parent_span_id=span_id,
            request_id=request_id,
            step=step,
            tags=tags | {tag: label for tag, label in labels.items() if label},
        )
        return RecordedCall(blank, recorder, agent)

    def fingerprint(self, messages: list[Any]) -> str | None:
        """The prompt's fingerprint, as the sanitizer would derive it from the messages."""
        return system_prompt_fingerprint(
            self._recorder.rules.redactor.message(each) for each in messages if is_system_message(each)
        )


_changing = threading.RLock()
_undo = ExitStack()


def init(
    *,
    storage: str | PathLike[str] | Storage | None = None,
    endpoint: str | None = None,
    api_key: str | None = None,
    allow_insecure_http: bool = False,
    transport: str = "storage",
    spool_directory: str | PathLike[str] | None = None,
    spool_max_bytes: int | None = None,
    service_name: str = UNKNOWN_SERVICE,
    environment: str = "production",
    tenant_id: str | None = None,
    release: str | None = None,
    tags: Mapping[str, str] | None = None,
    capture_content: bool = True,
    buffered_writes: bool = False,
    redaction_mode: str = "redact",
    redaction_secret: str | None = None,
    redaction_rules: "RedactionRules | str | PathLike[str] | None" = None,
    prices: OwnPrices | None = None,
    sample_rate: float = 1.0,
    instrumentors: Iterable[str] | None = None,
) -> VerdictClient:
    """Captures this process's calls to LLM providers from now on. Bad values raise ValueError."""
    with _changing:
        if first := get_client():
            log.warning(
                "verdict.init() was called again, and changed nothing. Call verdict.shutdown() first."
            )
            return first
        if tenant_id is None:
            tenant_id = default_tenant() or LOCAL_TENANT
        settings = CaptureSettings(
            tenant_id=checked_id("tenant_id", tenant_id),
            service_name=checked_id("service_name", service_name),
            environment=checked_id("environment", environment),
            capture_content=_flag("capture_content", capture_content),
            sample_rate=_share("sample_rate", sample_rate),
            tags=_tags(tags, release),
        )
        providers = _providers(instrumentors)
        price_table = PriceTable(prices)
        if redaction_rules is None:
            redaction_rules = os.environ.get(RULES_VARIABLE) or None
        is_usual = (redaction_mode, redaction_secret, redaction_rules) == ("redact", None, None)
        policy = None if is_usual else redaction_policy(redaction_mode, redaction_secret, redaction_rules)
        buffered = _flag("buffered_writes", buffered_writes)

        folder = None if spool_directory is None else checked_folder(spool_directory)
        limit = checked_limit(spool_max_bytes)
        endpoint = _endpoint(endpoint, api_key, is_local=storage is not None or transport != "storage")

        if endpoint is not None:
            from verdict.entrypoints.sdk.endpoint import EndpointOutbox  # it loads an HTTP client

            insecure = _flag("allow_insecure_http", allow_insecure_http)
            outbox = EndpointOutbox(endpoint, api_key, insecure, settings, folder, limit)
            outbox.buffering = Buffering(enabled=buffered)
            recorder = Recorder(settings, outbox)
        elif transport == "file":
            if buffered or storage not in (None, DEFAULT_STORAGE):
                raise InputError('transport="file" rules out storage and buffered_writes')
            if folder is None:
                raise InputError('transport="file" needs spool_directory, the path of a folder')
            recorder = Recorder(settings, SpoolOutbox(folder, limit))
        elif transport == "storage":
            if (spool_directory, spool_max_bytes) != (None, None):
                raise InputError('spool_directory and spool_max_bytes need endpoint or transport="file"')
            opened = _storage(storage, buffered)
            if opened._tenant_id:
                opened._tenant_id = settings.tenant_id
            recorder = Recorder(settings, opened._outbox, opened)
        else:
            raise InputError('transport must be "storage" or "file"')
        recorder.rules.set(policy, price_table)
        set_recorder(recorder)
        recorder.outbox.worker.start(partial(_warm_up, recorder))
        recorder.outbox.resume()
        if recorder.outbox.buffering.enabled or endpoint:
            process.handle_sigterm()
            _undo.callback(process.forget_sigterm)
        # The price table shares its slow imports with the providers' SDKs, so it loads after them, not against them.
        warm_prices = partial(recorder.outbox.worker.call, price_table.warm)
        _undo.callback(shared_redactor.cache_clear)
        _undo.callback(recorder.outbox.close)
        _undo.callback(Instrumentation(CaptureHost(recorder), providers, warm_prices).remove)
        return recorder.client


def get_client() -> VerdictClient | None:
    """The client that `init` made, or None before that and after `shutdown`."""
    recorder = installed_recorder()
    return recorder.client if recorder else None


def flush(timeout: float | None = None) -> bool:
    """Waits until all earlier records are with the server, or in the store. False if some still wait."""
    recorder = installed_recorder()
    return recorder.outbox.flush(timeout) if recorder else True


def shutdown() -> None:
    """Stops capturing, writes what is queued and closes the storage. `init` may be called again."""
    with _changing:
        set_recorder(None)
        _undo.close()


def _reserved_id() -> str | None:
    try:
        return (RESERVED_IDS.get() or []).pop()
    except IndexError:
        return None


def _endpoint(endpoint: str | None, api_key: str | None, *, is_local: bool) -> str | None:
    """The server to send to, if any. An argument that names another destination beats the environment."""
    if endpoint is not None and is_local:
        raise InputError("endpoint rules out storage and transport")
    if endpoint is None and not is_local:
        endpoint = os.environ.get(ENDPOINT_VARIABLE) or None
    if endpoint is None and api_key:
        raise InputError(f"api_key needs endpoint, or {ENDPOINT_VARIABLE}")
    return endpoint


def _storage(place: object, buffered: bool) -> Storage:
    opened = storage_at(place)
    if opened._outbox.closed:
        raise InputError("storage is closed")
    return BufferedStorage(opened) if buffered and not isinstance(opened, BufferedStorage) else opened


async def _warm_up(recorder: Recorder, destination: Services | SpoolWriter) -> None:
    """Does on the worker what the first call would otherwise wait for."""
    try:
        recorder.rules.prepare(Trace(prompt_redacted="Hello", response_redacted="Hello"), None)
        if not isinstance(destination, SpoolWriter):
            await recorder.rules.commit(destination, [])
        await destination.open()
    except Exception as error:
        recorder.metrics.failed("open its store" if recorder.client.storage else "open its spool", error)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False")
    return value


def _share(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{name} must be a number from 0 to 1")
    return value


def _tags(tags: Mapping[str, str] | None, release: str | None) -> dict[str, str]:
    if not isinstance(tags, Mapping | None) or len(tags or ()) > MAX_TAGS:
        raise InputError(f"tags must be a mapping of at most {MAX_TAGS} names to text")
    kept = {
        checked_id("A tag's name", name): checked_id(f"The tag {name}", text)
        for name, text in (tags or {}).items()
    }
    return kept if release is None else {**kept, RELEASE_TAG: checked_id("release", release)}


def _providers(names: Iterable[str] | None) -> tuple[str, ...]:
    if names is None:
        return PROVIDERS
    chosen = tuple(names) if isinstance(names, Iterable) else (None,)
    if not all(name in PROVIDERS for name in chosen):
        raise InputError(f"instrumentors must be a list of any of {', '.join(PROVIDERS)}")
    return tuple(name for name in PROVIDERS if name in chosen)
