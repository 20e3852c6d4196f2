"""The Operations panel, which starts the host application's jobs. Only the browser talks to the host."""

from litestar import get
from litestar.exceptions import NotFoundException
from litestar.response import Template

from verdict.entrypoints.web.context import InjectedPage


@get("/settings/integrations")
async def integrations(context: InjectedPage) -> Template:
    if not context.settings.operations_url:
        raise NotFoundException(
            "There are no integrations: they come from an application that mounts the dashboard"
        )
    return context.render("integrations.html")


HANDLERS = [integrations]
