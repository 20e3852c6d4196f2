"""The schema."""

import strawberry


@strawberry.type
class Query:
    @strawberry.field
    def tenant_id(self, info: strawberry.Info) -> str:
        return str(info.context["workspace"].tenant_id)


schema = strawberry.Schema(Query)
