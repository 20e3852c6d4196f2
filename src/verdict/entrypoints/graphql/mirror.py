"""Strawberry types made from the use cases' own structs, so that no shape is typed twice.

Only what is named is released: a struct, enum or field that nobody declared stays out of the schema.
"""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from enum import StrEnum
from functools import cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec
import strawberry
from strawberry.utils.str_converters import to_camel_case

from verdict.domain.errors import InputError, VerdictError
from verdict.entrypoints.graphql.scalars import scalar_for

F = TypeVar("F", bound=Callable[..., Any])
Hint = Any
TypeFields = dict[str, tuple[Hint, Any]]

# Joins the steps of a path such as `trace.model` into the name of an attribute.
_STEP = "__"


class Mirror:
    """Collects declarations, in any order, from which `build` makes the Strawberry types once."""

    def __init__(self) -> None:
        self._outputs: dict[Hint, type] = {}
        self._inputs: dict[Hint, type] = {}
        self._choices: dict[frozenset[Any], Any] = {}
        self._unions: dict[frozenset[Hint], str] = {}
        self._fields: dict[type, str] = {}
        self._resolvers: list[tuple[Hint, str, Callable[..., Any], int]] = []

    def output(self, struct: Hint, name: str, fields: str = "", about: str | None = None) -> None:
        """Declares an output type. `fields` are attribute paths: `model`, `trace.model` or `name=trace.model`."""
        self._outputs[struct] = self._shell(name, fields, about)

    def input(self, struct: Hint, name: str, fields: str, about: str | None = None) -> None:
        """Declares an input type. The struct checks what is given, and its other fields keep their defaults."""
        self._inputs[struct] = self._shell(name, fields, about)

    def enum(self, choices: Hint, name: str, field: str | None = None) -> None:
        """Declares an enum from a StrEnum, literals or a struct's `field`. It is used wherever those values occur."""
        choices = _hint_of(choices, field) if field else choices
        members = {value.upper().replace("-", "_"): value for value in _values(choices)}
        self._choices[frozenset(members.values())] = strawberry.enum(StrEnum(name, members))  # type: ignore[call-overload]

    def union(self, structs: Hint, name: str) -> None:
        self._unions[frozenset(get_args(structs))] = name

    def field(self, owner: Hint, cost: int = 1, name: str | None = None) -> Callable[[F], F]:
        """Declares a resolver, which takes its `owner`, its `context` or both, and then keyword-only arguments."""

        def declare(resolver: F) -> F:
            self._resolvers.append((owner, name or resolver.__name__, resolver, cost))
            return resolver

        return declare

    def build(self) -> dict[Hint, type]:
        """Makes the output types. Their schema needs `read_path` as its default resolver."""
        for struct, shell in self._inputs.items():
            strawberry.input(_filled(shell, self._input_fields(struct)), description=shell.__doc__)
        for struct, shell in self._outputs.items():
            strawberry.type(_filled(shell, self._output_fields(struct)), description=shell.__doc__)
        return self._outputs

    def _shell(self, name: str, fields: str, about: str | None) -> type:
        shell = type(name, (), {"__doc__": about, "__module__": __name__})
        self._fields[shell] = fields
        return shell

    def _output_fields(self, struct: Hint) -> TypeFields:
        shell = self._outputs[struct]
        if any(struct in members for members in self._unions):
            shell.is_type_of = staticmethod(lambda value, _: isinstance(value, struct))  # type: ignore[attr-defined]
        fields: TypeFields = {}
        for written in self._fields[shell].split():
            rename, _, path = written.rpartition("=")
            steps = path.split(".")
            field = strawberry.field(name=to_camel_case(rename or steps[-1]))
            fields[_STEP.join(steps)] = self._type(reduce(_hint_of, steps, struct)), field
        for owner, name, resolver, cost in self._resolvers:
            if owner == struct:
                about = " ".join((resolver.__doc__ or "").split()) or None
                field = strawberry.field(
                    self._adapted(resolver),
                    name=to_camel_case(name),
                    description=about,
                    metadata={"cost": cost},
                )
                # The plain name may be taken by an attribute that is released under another.
                fields[f"resolve_{name}"] = self._type(get_type_hints(resolver)["return"]), field
        return fields

    def _input_fields(self, struct: Hint) -> TypeFields:
        known = {each.name: each for each in msgspec.structs.fields(struct)}
        fields: TypeFields = {}
        for written in self._fields[self._inputs[struct]].split():
            rename, _, name = written.rpartition("=")
            default = inspect.Parameter.empty if known[name].required else known[name].default
            hint, default = self._parameter(known[name].type, default)
            given = {} if default is inspect.Parameter.empty else {"default": default}
            fields[name] = hint, strawberry.field(name=to_camel_case(rename or name), **given)
        return fields

    def _parameter(self, hint: Hint, default: Any) -> tuple[Hint, Any]:
        """Whatever has a default may be null, which means the default. Only plain defaults are shown."""
        mirrored = self._type(hint, given=True)
        if default is inspect.Parameter.empty:
            return mirrored, default
        if not isinstance(default, str | int | float):
            return mirrored | None, strawberry.UNSET
        return mirrored | None, mirrored(default) if _values(hint) else default

    def _adapted(self, resolver: Callable[..., Any]) -> Callable[..., Any]:
        hints, parameters = get_type_hints(resolver), inspect.signature(resolver).parameters.values()
        leading = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
        shown = [
            inspect.Parameter("root", inspect.Parameter.KEYWORD_ONLY),
            inspect.Parameter("info", inspect.Parameter.KEYWORD_ONLY, annotation=strawberry.Info),
        ]
        for each in list(parameters)[len(leading) :]:
            hint, default = self._parameter(hints[each.name], each.default)
            shown.append(each.replace(annotation=hint, default=default))

        def resolve(root: Any, info: strawberry.Info, **arguments: Any) -> Any:
            given = {name: _decoded(value, hints[name]) for name, value in _given(arguments).items()}
            return resolver(*(info.context if name == "context" else root for name in leading), **given)

        resolve.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        return resolve

    def _type(self, hint: object, *, given: bool = False) -> Hint:
        origin, parts = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType) and NoneType in parts:
            return self._type(_not_none(hint), given=given) | None
        if declared := (self._inputs if given else self._outputs).get(hint):
            return declared
        if origin is list or (origin is tuple and parts[-1] is ...):
            return list[self._type(parts[0], given=given)]  # type: ignore[misc]
        if name := self._unions.get(frozenset(parts)):
            return Annotated[reduce(or_, map(self._type, parts)), strawberry.union(name)]
        if mirrored := self._choices.get(frozenset(_values(hint))) or scalar_for(hint, given=given):
            return mirrored
        raise TypeError(f"{hint} has not been declared to the GraphQL schema")


def read_path(source: Any, name: str) -> Any:
    for step in name.split(_STEP):
        source = None if source is None else getattr(source, step)
    return source


def _filled(shell: type, fields: TypeFields) -> type:
    shell.__annotations__ = {name: hint for name, (hint, _) in fields.items()}
    for name, (_, field) in fields.items():
        setattr(shell, name, field)
    return shell


def _hint_of(owner: Hint, name: str) -> Hint:
    struct = _not_none(owner)
    hint = _hints(struct).get(name) or get_type_hints(getattr(struct, name).fget)["return"]
    return hint if struct == owner else hint | None


@cache
def _hints(struct: Hint) -> dict[str, Hint]:
    return {each.name: each.type for each in msgspec.structs.fields(struct)}


def _not_none(hint: object) -> Hint:
    if get_origin(hint) not in (Union, UnionType):
        return hint
    return reduce(or_, (part for part in get_args(hint) if part is not NoneType))


def _values(hint: object) -> Iterable[str]:
    if get_origin(hint) is Literal:
        return get_args(hint)
    if get_origin(hint) in (Union, UnionType):
        return [value for part in get_args(hint) for value in _values(part)]
    return [each.value for each in hint] if isinstance(hint, type) and issubclass(hint, StrEnum) else ()


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, StrEnum):
        return value.value
    return _given(vars(value)) if is_dataclass(value) else value


def _given(values: dict[str, Any]) -> dict[str, Any]:
    """An input's values as JSON would give them, without those that are null or were left out."""
    return {name: _plain(each) for name, each in values.items() if each not in (None, strawberry.UNSET)}


def _decoded(value: Any, hint: Hint) -> Any:
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        raise error.__cause__ if isinstance(error.__cause__, VerdictError) else InputError(error) from None
