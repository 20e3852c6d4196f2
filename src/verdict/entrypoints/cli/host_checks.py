"""What `verdict doctor` finds on this host: SDKs, keys, spools, and the way to the server or the store."""

import os
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from importlib.metadata import distributions
from pathlib import Path

from verdict.adapters.spool.files import list_spool_files, state_folders
from verdict.adapters.spool.uploader import HttpUploader
from verdict.adapters.sql.urls import database_at, is_postgres, sqlite_path
from verdict.app.doctor import Check
from verdict.domain.errors import VerdictError
from verdict.domain.ingest.spool import SpoolFileState, digest
from verdict.domain.values import count, utc_now
from verdict.entrypoints.cli.running import with_services
from verdict.entrypoints.defaults import API_KEY_VARIABLE, ENDPOINT_VARIABLE
from verdict.entrypoints.sdk.endpoint import checked_address, checked_key

_SDKS = ("openai", "anthropic", "google-genai", "botocore", "litellm")
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY", API_KEY_VARIABLE)
_SERVER_SECONDS = 5
_STUCK = timedelta(minutes=10)


def environment_checks() -> Iterator[Check]:
    if found := [f"{name} {each.version}" for name in _SDKS for each in list(distributions(name=name))[:1]]:
        yield Check("SDKs", "ok", f"verdict.init() captures {', '.join(found)}.")
    else:
        yield Check("SDKs", "note", f"This Python has none that Verdict captures: {', '.join(_SDKS)}.")
    if keys := [name for name in _KEYS if os.environ.get(name)]:
        yield Check("Keys", "ok", f"Set: {', '.join(keys)}.")
    else:
        yield Check("Keys", "note", "No provider's key is set. Only judges and replays need one.")


def spool_checks(named: Path | None) -> Iterator[Check]:
    roots = dict.fromkeys(filter(None, [named, *state_folders("overflow"), *state_folders("outgoing")]))
    folders = [Path(folder) for root in roots for folder, _, _ in os.walk(root)]
    held = {
        folder: files
        for folder in folders
        if (files := [each for each in list_spool_files(folder) if each.size])
    }
    if named and not named.is_dir():
        yield Check("Spool", "problem", f"There is no folder {named.absolute()}.")
    elif not held:
        yield Check("Spool", "ok", "No records wait on this host.")
    for folder, files in held.items():
        oldest = min(each.modified_at or utc_now() for each in files)
        text = f"{count(len(files), 'file')} in {folder}, the oldest from {oldest:%Y-%m-%d %H:%M} UTC."
        if any(each.state is SpoolFileState.REJECTED for each in files):
            yield Check("Spool", "problem", f"{text} Those that end in .rejected were refused.")
        elif (utc_now() - oldest) > _STUCK:
            advice = "They go once the application, or its shipper, runs and reaches the store or server."
            yield Check("Spool", "problem", f"{text} {advice}")
        else:
            yield Check("Spool", "ok", f"{text} They are recent, and may be on their way.")


def server_check(address: str) -> Check:
    try:
        server, key = checked_address(address, False), checked_key(None)
        with closing(HttpUploader(server, key, _SERVER_SECONDS)) as uploader:
            owner = uploader.owner_of(digest((key or "").encode()))
    except VerdictError as error:
        return Check("Server", "problem", f"{error}. Check {ENDPOINT_VARIABLE} and {API_KEY_VARIABLE}.")
    if owner.tenant == "other":
        return Check("Server", "problem", f"{server} answers, but not as `verdict serve` does.")
    return Check("Server", "ok", f"{server} takes this application's calls. Run `verdict doctor` there too.")


def store_checks(url: str, tenant_id: str) -> list[Check]:
    try:
        if is_postgres(url):
            name = "PostgreSQL at " + database_at(url).location.partition("://")[2]
        else:
            path = sqlite_path(url)
            name = f"SQLite at {path.expanduser().absolute()}" if path else "SQLite in memory"
        found = with_services(url, lambda services: services.doctor.checks(tenant_id))
    except VerdictError as error:
        return [Check("Store", "problem", str(error))]
    return [Check("Store", "ok", f"{name}."), *found]
