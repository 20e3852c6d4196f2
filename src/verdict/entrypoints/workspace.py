"""What one request may see."""

from msgspec import Struct

from verdict.entrypoints.wiring.store import Store


class Workspace(Struct, frozen=True):
    """The tenant is the server's or the host application's choice, never the browser's."""

    store: Store
    tenant_id: str
