"""What a PostgreSQL URL asks for. Hosted services add options that are meant for other drivers."""

import os
import re
from urllib.parse import parse_qsl, urlencode

from msgspec import Struct

from verdict.domain.errors import InputError

_CONNECT_SECONDS = 10
_WHERE = ("host", "port", "dbname", "database", "user", "service")
# asyncpg reads these itself, or sends them on connecting, where poolers accept them.
_FOR_THE_DRIVER = re.compile(
    "|".join(_WHERE) + "|password|passfile|application_name|target_session_attrs|krbsrvname|gsslib"
    "|ssl(mode|cert|key|rootcert|crl|password|negotiation)|ssl_m(in|ax)_protocol_version"
)
# They tune libpq, Prisma or a vendor's statistics, and change neither the store nor how safely it is reached.
_IGNORED = re.compile(
    r"keepalives(_\w+)?|tcp_user_timeout|fallback_application_name|client_encoding|load_balance_hosts|sslsni"
    "|sslcompression|connection_limit|pool_timeout|socket_timeout|statement_cache_size|pool_mode|supa"
)
_UNSUPPORTED_PROTECTIONS = ("channel_binding", "gssencmode")
_SETTING_IN_OPTIONS = re.compile(r"(?:^|\s)(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)")


class PostgresUrl(Struct, frozen=True):
    """A parsed URL. `dsn` is for asyncpg, and `settings` for the server once it is connected."""

    dsn: str
    settings: dict[str, str]
    connect_seconds: float
    is_pooled: bool


def read_url(url: str) -> PostgresUrl:
    address, _, query = url.partition("?")
    given = dict(parse_qsl(query, strict_parsing=True))
    for name in _UNSUPPORTED_PROTECTIONS:
        if given.pop(name, "prefer") not in ("prefer", "disable"):
            raise InputError(
                f"The PostgreSQL URL requires {name}, which Verdict's driver does not support. Remove it, "
                "and have the server's identity checked with sslmode=verify-full&sslrootcert=FILE"
            )
    timeout = given.pop("connect_timeout", "0")
    if not timeout.isdecimal():
        raise InputError("connect_timeout in a PostgreSQL URL must be a whole number of seconds")
    is_pooled = given.pop("pgbouncer", "").lower() in ("true", "1")
    for_driver = {name: given.pop(name) for name in list(given) if _FOR_THE_DRIVER.fullmatch(name)}
    settings = _settings(given)
    # What is left there is for a proxy, such as the name of an endpoint.
    if rest := _SETTING_IN_OPTIONS.sub("", given.get("options", "")).strip():
        for_driver["options"] = rest
    dsn = f"{address}?{urlencode(for_driver)}" if for_driver else address
    return PostgresUrl(dsn, settings, int(timeout) or _CONNECT_SECONDS, is_pooled)


def location(url: str) -> str:
    """The URL without its login and options, for messages. An option's value may hold an @, and a password a ?."""
    address = re.split(rf"[?&](?:{_FOR_THE_DRIVER.pattern})=", url)[0]
    return re.sub(r"//.*@", "//", address).partition("?")[0]


def identity(url: str) -> str:
    """A form of the URL that is equal for URLs that differ only in their password, or in how they connect."""
    address, _, query = url.partition("?")
    given = dict(parse_qsl(query))
    return repr(
        (
            re.sub(r":.*@", "@", address.partition("://")[2]),
            [given.get(name) or os.environ.get(f"PG{name.upper()}") for name in _WHERE],
            _settings(given).get("search_path"),
            _SETTING_IN_OPTIONS.sub("", given.get("options", "")).strip(),
        )
    )


def _settings(given: dict[str, str]) -> dict[str, str]:
    settings = {
        name.replace("-", "_"): re.sub(r"\\(.)", r"\1", value)
        for name, value in _SETTING_IN_OPTIONS.findall(given.get("options", ""))
    }
    for name, value in given.items():
        if name != "options" and not _IGNORED.fullmatch(name):
            settings["search_path" if name == "schema" else name] = value
    return settings
