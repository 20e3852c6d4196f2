"""What programs may rely on: Python names and signatures, commands and flags, and HTTP routes."""

import ast
import importlib
import inspect
import json
import pkgutil
import re
from enum import Enum
from pathlib import Path

import click

import verdict
import verdict_eval
from tests.docs.pages import PROJECT
from tests.release.changelog import unannounced
from tests.support.servers import collector_app
from verdict.dashboard import create_app
from verdict.domain.runs.findings import EvidenceCoverage, RunCounts
from verdict.domain.traces.model import RegistryLabel
from verdict.entrypoints.cli import cli
from verdict.entrypoints.sdk.agents.run import Run
from verdict.entrypoints.sdk.agents.turn import Tool, Turn
from verdict.entrypoints.sdk.client import RuntimeMetrics
from verdict.entrypoints.sdk.spans import Span
from verdict.entrypoints.server import Server
from verdict.entrypoints.services import open_store

PROMISES = Path(__file__).with_name("promises.json")
REQUIRED = "required"

# Applications are given these, and never make one.
_HANDED_OUT = (Run, Turn, Tool, Span, RuntimeMetrics, Server, RegistryLabel, RunCounts, EvidenceCoverage)
_NOT_CONSTRUCTED = (
    "StoreUnavailableError",
    "VerdictClient",
    "Storage",
    "VerdictReadPort",
    "LLMProvider",
    "Embedder",
)
_PROTOCOLS = ("__enter__", "__aenter__", "__call__")


def surface():
    """For each thing, its parts and a description of each."""
    return {
        "console scripts": dict.fromkeys(PROJECT["scripts"], ""),
        "extras": {name: "" for name in PROJECT["optional-dependencies"] if name != "dev"},
        **dict(_python()),
        **dict(commands(cli, "$ verdict")),
        "dashboard routes": _routes(create_app(storage="memory://")._app),
        "collector routes": _routes(collector_app(open_store("memory://"), "t", "k" * 16, 1)._app),
    }


def broken(promised, present):
    """What would stop a program that was written against `promised`."""
    for name, parts in promised.items():
        if name not in present:
            yield f"{name} is gone"
            continue
        for part, was in parts.items():
            now = present[name].get(part)
            if now is None and _takes_any_text(present[name], part):
                continue
            if now is None:
                yield f"{name}: {part} is gone"
            elif now != was and not (was.endswith(REQUIRED) and now.startswith(was.removesuffix(REQUIRED))):
                yield f"{name}: {part} was '{was}' and is '{now}'"
        for part, now in present[name].items():
            if part not in parts and now.endswith(REQUIRED):
                yield f"{name}: {part} is new and required"


def parameters(function):
    described = {}
    given = (each for each in inspect.signature(function).parameters.values() if each.name != "self")
    for place, each in enumerate(given):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            described["*" if each.kind is each.VAR_POSITIONAL else "**"] = ""
        else:
            where = "" if each.kind is each.KEYWORD_ONLY else f"#{place} "
            only = "unnamed " if each.kind is each.POSITIONAL_ONLY else ""
            described[each.name] = (
                where + only + (REQUIRED if each.default is each.empty else _default(each.default))
            )
    return described


def _takes_any_text(parts, choice):
    """Whether the option of this choice is still there, and no longer lists its choices."""
    option, _, value = choice.partition("=")
    listed = [part for part in parts if part.startswith(f"{option}=") and "=$" not in part]
    return bool(value) and value[0] != "$" and parts.get(option, "").startswith("value") and not listed


def commands(command, path):
    parts = {}
    for place, argument in enumerate(each for each in command.params if isinstance(each, click.Argument)):
        parts |= _cli_parameter(f"argument {place}", argument)
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for spelling in (*option.opts, *option.secondary_opts):
            parts |= _cli_parameter(spelling, option)
    yield path, parts
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def _cli_parameter(name, parameter):
    kind = (
        "flag " if getattr(parameter, "is_flag", False) else "repeated " if parameter.multiple else "value "
    )
    variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or ()
    return {
        name: kind + (REQUIRED if parameter.required else _default(parameter.default)),
        **{f"{name}={choice}": "" for choice in getattr(parameter.type, "choices", ())},
        **{f"{name}=${variable}": "" for variable in variables},
    }


def _default(value):
    if isinstance(value, Enum):
        value = value.value
    return f"= {value!r}" if isinstance(value, str | int | float | None) else "optional"


def _python():
    modules = [verdict, verdict_eval]
    for package in (verdict, verdict_eval):
        names = (each.name for each in pkgutil.iter_modules(package.__path__) if not each.ispkg)
        modules += [importlib.import_module(f"{package.__name__}.{name}") for name in names if name[0] != "_"]
    exported = {name: getattr(module, name) for module in modules for name in module.__all__}
    classes = [*filter(inspect.isclass, exported.values()), *_HANDED_OUT]
    for module in modules:
        yield f"import {module.__name__}", dict.fromkeys(module.__all__, "")
    for name, value in exported.items():
        if callable(value) and name not in _NOT_CONSTRUCTED and not isinstance(value, type(Enum)):
            yield f"{name}()", parameters(value)
    for kind in classes:
        yield from _members(kind, classes)


def _members(kind, public):
    if issubclass(kind, Enum):
        yield kind.__name__, {member.name: _default(member) for member in kind}
        return
    own = [base for base in kind.__mro__ if base.__module__.startswith("verdict")]
    parts = {f"is a {base.__name__}": "" for base in kind.__mro__[1:] if base in (*public, RuntimeError)}
    for base in own:
        if base is not kind and base in public:
            break
        for name in (*vars(base), *_assigned(base)):
            if not name.startswith("_") or name in _PROTOCOLS:
                parts[name] = "async" if inspect.iscoroutinefunction(getattr(kind, name, None)) else ""
    # What `create_app` returns was promised under this name, which no program imports.
    title = "Dashboard" if kind is Server else kind.__name__
    yield title, dict(sorted(parts.items()))
    for name in sorted(parts):
        if inspect.isfunction(method := getattr(kind, name, None)) and name not in _PROTOCOLS:
            yield f"{title}.{name}()", parameters(method)


def _assigned(kind):
    """The attributes that its methods set."""
    for node in ast.walk(ast.parse(inspect.getsource(kind))):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


def _routes(app):
    """People keep links to pages. What a page's own forms post to is between it and its server."""
    return {
        f"{method} {re.sub(r'{[^}]*}', '{}', route.path)}": ""
        for route in sorted(app.routes, key=lambda route: route.path)
        for method in sorted(route.methods - {"OPTIONS", "HEAD"})
        if method == "GET" or not route.path.startswith("/dashboard")
    }


def add_promises():
    """Takes one back only if the changelog announces it."""
    today = surface()
    if faults := unannounced(broken(json.loads(PROMISES.read_text()) if PROMISES.exists() else {}, today)):
        raise SystemExit("\n".join(faults))
    lines = (f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in sorted(today.items()))
    PROMISES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
