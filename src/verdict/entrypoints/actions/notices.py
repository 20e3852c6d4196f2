"""Testing the destinations of notices from a page or from GraphQL."""

from verdict.domain.drift.notices import Delivery
from verdict.entrypoints.context import RequestContext


async def send_test(context: RequestContext) -> list[Delivery]:
    """Returns the attempts made from here. If there are none, the tenant's service will send the test.

    Each tenant's service has its own destinations, so only a local visitor may use this process's.
    """
    notifier = context.services.notifier()
    tried = await notifier.test(context.tenant_id) if context.is_local else []
    if not tried:
        await notifier.ask_for_test(context.tenant_id)
    return tried
