"""Limits on how much one request may ask for, worked out from its text before anything is read."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import graphql
from graphql import FieldNode, FragmentDefinitionNode, FragmentSpreadNode, value_from_ast_untyped
from strawberry import Schema
from strawberry.extensions import MaxAliasesLimiter, MaxTokensLimiter, QueryDepthLimiter, SchemaExtension
from strawberry.types import get_object_definition
from strawberry.types.base import StrawberryList, StrawberryOptional
from strawberry.types.field import StrawberryField

from verdict.domain.paging import MAX_PAGE_SIZE

MAX_DEPTH = 12
_MAX_ALIASES = 50
MAX_TOKENS = 2_000
MAX_COST = 100_000
# What is assumed of a list that is not paged.
_LIST_LENGTH = 10


class CostLimiter(SchemaExtension):
    """Refuses a request that would cost too much."""

    def on_validate(self) -> Iterator[None]:
        """Checks the cost before validation, whose own work multiplies with fragments that spread each other."""
        request = self.execution_context
        if request.graphql_document:
            cost = _Cost(request.schema, request.graphql_document)
            cost.add_operation(request.operation_name, request.variables or {})
        yield


LIMITS = (
    lambda: MaxTokensLimiter(MAX_TOKENS),
    lambda: QueryDepthLimiter(MAX_DEPTH),
    lambda: MaxAliasesLimiter(_MAX_ALIASES),
    CostLimiter,
)


@lru_cache(1_000)
def _fields_of(schema: Schema, type_name: str) -> dict[str, StrawberryField]:
    return {each.graphql_name: each for each in getattr(schema.get_type_by_name(type_name), "fields", ())}


class _Cost:
    """Adds up each field's cost, times the rows that it is asked of. A field unknown to the schema costs 1."""

    def __init__(self, schema: Schema, document: graphql.DocumentNode) -> None:
        self._schema = schema
        self._document = document
        self._fragments = {
            each.name.value: each for each in document.definitions if isinstance(each, FragmentDefinitionNode)
        }
        self._variables: dict[str, Any] = {}
        self._total = 0

    def add_operation(self, name: str | None, variables: dict[str, Any]) -> None:
        if operation := graphql.get_operation_ast(self._document, name):
            self._variables = {
                each.variable.name.value: value_from_ast_untyped(each.default_value)
                for each in operation.variable_definitions or ()
                if each.default_value
            } | variables
            self._add(operation.selection_set, operation.operation.value.capitalize(), 1, None, ())

    def _add(
        self,
        chosen: graphql.SelectionSetNode,
        owner: str,
        rows: int,
        page: int | None,
        spread: tuple[str, ...],
    ) -> None:
        """`owner` names the type that is selected from, and `spread` the fragments that led here."""
        for node in chosen.selections:
            if isinstance(node, FieldNode):
                self._add_field(node, owner, rows, page, spread)
                continue
            self._charge(1)
            fragment: Any = node
            within = spread
            if isinstance(node, FragmentSpreadNode):
                name = node.name.value
                fragment, within = name not in spread and self._fragments.get(name), (*spread, name)
            if fragment:
                on = fragment.type_condition
                self._add(fragment.selection_set, on.name.value if on else owner, rows, page, within)

    def _add_field(
        self, node: FieldNode, owner: str, rows: int, page: int | None, spread: tuple[str, ...]
    ) -> None:
        field = _fields_of(self._schema, owner).get(node.name.value)
        self._charge(rows * (field.metadata.get("cost", 1) if field else 1))
        if not node.selection_set:
            return
        kind: object = field and field.type
        while isinstance(kind, StrawberryList | StrawberryOptional):
            if isinstance(kind, StrawberryList):
                rows *= page or _LIST_LENGTH
            kind = kind.of_type
        inner = get_object_definition(kind)
        size = self._page_size(node, field) if field else None
        self._add(node.selection_set, inner.name if inner else "", rows, size, spread)

    def _page_size(self, node: FieldNode, field: StrawberryField) -> int | None:
        declared = next((each for each in field.arguments if each.python_name == "first"), None)
        if declared is None:
            return None
        given = (each.value for each in node.arguments or () if each.name.value == "first")
        first: Any = next((value_from_ast_untyped(value, self._variables) for value in given), None)
        if not isinstance(first, int | float):
            first = declared.default
        # A size out of range is refused by its field, in better words.
        return int(first) if 1 <= first <= MAX_PAGE_SIZE else 1

    def _charge(self, cost: int) -> None:
        self._total += cost
        if self._total > MAX_COST:
            raise graphql.GraphQLError(
                f"This request costs more than the {MAX_COST:,} points allowed. "
                "Ask for smaller pages or fewer fields, or split it",
                extensions={"code": "TOO_COSTLY"},
            )
