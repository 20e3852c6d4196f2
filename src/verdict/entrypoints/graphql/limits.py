"""Limits on how much one request may ask for, worked out from its text before anything is read."""

from collections.abc import Iterator
from typing import Any

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    GraphQLField,
    GraphQLSchema,
    SelectionSetNode,
    get_named_type,
    get_nullable_type,
    get_operation_ast,
    is_list_type,
    value_from_ast_untyped,
)
from strawberry.extensions import MaxAliasesLimiter, MaxTokensLimiter, QueryDepthLimiter, SchemaExtension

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
            cost = _Cost(request.schema._schema, request.graphql_document)
            cost.add_operation(request.operation_name, request.variables or {})
        yield


LIMITS = (
    lambda: MaxTokensLimiter(MAX_TOKENS),
    lambda: QueryDepthLimiter(MAX_DEPTH),
    lambda: MaxAliasesLimiter(_MAX_ALIASES),
    CostLimiter,
)


class _Cost:
    """Adds up each field's cost, times the rows that it is asked of. A field unknown to the schema costs 1."""

    def __init__(self, schema: GraphQLSchema, document: DocumentNode) -> None:
        self._schema = schema
        self._document = document
        self._fragments = {
            each.name.value: each for each in document.definitions if isinstance(each, FragmentDefinitionNode)
        }
        self._variables: dict[str, Any] = {}
        self._total = 0

    def add_operation(self, name: str | None, variables: dict[str, Any]) -> None:
        if operation := get_operation_ast(self._document, name):
            self._variables = {
                each.variable.name.value: value_from_ast_untyped(each.default_value)
                for each in operation.variable_definitions or ()
                if each.default_value
            } | variables
            self._add(operation.selection_set, self._schema.get_root_type(operation.operation), 1, None, ())

    def _add(
        self, chosen: SelectionSetNode, owner: Any, rows: int, page: int | None, spread: tuple[str, ...]
    ) -> None:
        for node in chosen.selections:
            if isinstance(node, FieldNode):
                self._add_field(node, getattr(owner, "fields", {}).get(node.name.value), rows, page, spread)
                continue
            self._charge(1)
            fragment: Any = node
            within = spread
            if isinstance(node, FragmentSpreadNode):
                name = node.name.value
                fragment, within = name not in spread and self._fragments.get(name), (*spread, name)
            if fragment:
                on = fragment.type_condition
                kind = self._schema.get_type(on.name.value) if on else owner
                self._add(fragment.selection_set, kind, rows, page, within)

    def _add_field(
        self,
        node: FieldNode,
        field: GraphQLField | None,
        rows: int,
        page: int | None,
        spread: tuple[str, ...],
    ) -> None:
        declared = field and field.extensions.get("strawberry-definition")
        self._charge(rows * (declared.metadata.get("cost", 1) if declared else 1))
        if not node.selection_set:
            return
        if field is None or not declared:
            self._add(node.selection_set, None, rows, None, spread)
            return
        if is_list_type(get_nullable_type(field.type)):
            rows *= page or _LIST_LENGTH
        self._add(node.selection_set, get_named_type(field.type), rows, self._page_size(node, field), spread)

    def _page_size(self, node: FieldNode, field: GraphQLField) -> int | None:
        if "first" not in field.args:
            return None
        given = (each.value for each in node.arguments or () if each.name.value == "first")
        first = next((value_from_ast_untyped(value, self._variables) for value in given), None)
        if not isinstance(first, int | float):
            first = field.args["first"].extensions["strawberry-definition"].default
        # A size out of range is refused by its field, in better words.
        return int(first) if 1 <= first <= MAX_PAGE_SIZE else 1

    def _charge(self, cost: int) -> None:
        self._total += cost
        if self._total > MAX_COST:
            raise GraphQLError(
                f"This request costs more than the {MAX_COST:,} points allowed. "
                "Ask for smaller pages or fewer fields, or split it",
                extensions={"code": "TOO_COSTLY"},
            )
