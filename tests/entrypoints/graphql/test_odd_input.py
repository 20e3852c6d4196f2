import logging

import pytest
from graphql import (
    get_named_type,
    get_nullable_type,
    is_enum_type,
    is_input_object_type,
    is_leaf_type,
    is_list_type,
    is_non_null_type,
)

from tests.support.graphql import SCHEMA
from tests.support.records import START, TENANT, trace
from verdict.domain.scores.model import imported_judgment
from verdict.domain.values import Verdict


def with_text(kind, text):
    """The least values of an input type that hold `text`, once in each place that takes a string."""
    kind = get_nullable_type(kind)
    if is_list_type(kind):
        return [[each] for each in with_text(kind.of_type, text)]
    if is_input_object_type(kind):
        return with_text_in(kind.fields, text)
    return {"String": [text], "JSON": [{text: text}]}.get(kind.name, [])


def with_text_in(fields, text):
    needed = least_of(fields)
    return [needed | {name: each} for name, field in fields.items() for each in with_text(field.type, text)]


def least_of(fields):
    return {name: least(field.type.of_type) for name, field in fields.items() if is_non_null_type(field.type)}


def least(kind):
    if is_list_type(kind):
        return [least(kind.of_type.of_type)]
    if is_input_object_type(kind):
        return least_of(kind.fields)
    if is_enum_type(kind):
        return next(iter(kind.values))
    return {"String": "fake", "Int": 1, "JSON": True, "Base64": "YQo="}[kind.name]


@pytest.mark.parametrize(
    "text", ["", "a\0b", "x" * 5000, "' OR 1=1 --", "9" * 30], ids=lambda text: repr(text[:9])
)
async def test_odd_text_in_any_argument_is_never_an_internal_error(ask, ingest, text, caplog):
    await ingest.store([trace(1), imported_judgment("t1", {"fake": Verdict.PASS}, START)], TENANT)
    for root in (SCHEMA.query_type, SCHEMA.mutation_type):
        for name, field in root.fields.items():
            declared = ", ".join(f"${each}: {argument.type}" for each, argument in field.args.items())
            passed = ", ".join(f"{each}: ${each}" for each in field.args)
            chosen = "" if is_leaf_type(get_named_type(field.type)) else "{ __typename }"
            query = f"{root.name.lower()} ({declared}) {{ {name}({passed}) {chosen} }}"
            for variables in with_text_in(field.args, text):
                errors = (await ask.answer(query, **variables)).get("errors", ())
                codes = {each["extensions"]["code"] for each in errors}
                assert not codes & {"INTERNAL", "BAD_REQUEST"}, (name, variables)
    for job in await ask("{ jobs { jobId } }"):
        await ask("query ($id: String!) { job(jobId: $id, waitSeconds: 60) { status } }", id=job["jobId"])
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
