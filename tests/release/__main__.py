"""Records what this version promises to later ones: its surface, its GraphQL schema and its data."""

from tests.docs.pages import PROJECT, ROOT
from tests.release.keep_data import keep_data
from tests.release.surface import add_promises
from verdict.entrypoints.graphql.schema import schema

add_promises()
(ROOT / f"tests/entrypoints/graphql/released/{PROJECT['version']}.graphql").write_text(
    f"{schema}\n", encoding="utf-8"
)
keep_data()
