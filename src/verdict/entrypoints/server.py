"""The one ASGI application. `serve` runs all of its parts, and the other servers run some."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from litestar import Litestar, Router, get
from litestar.datastructures import State

from verdict.entrypoints.auth import AnyRequest
from verdict.entrypoints.context import OpenStores
from verdict.entrypoints.gate import KEY_ONLY, NEEDS, NOTHING, Gate
from verdict.entrypoints.receivers.http import InFlight, refusal_response
from verdict.entrypoints.receivers.intake import Intake
from verdict.entrypoints.services import Services, open_store
from verdict.entrypoints.web.mounting import own_scope
from verdict.entrypoints.web.settings import DashboardSettings


class Server:
    """Its store opens on first use, since a mounted application is not told of start-up.

    The parts are the `pages` with GraphQL, the `intake` of records, the `metrics`, and the `schedule`, which
    runs until it is cancelled.
    """

    def __init__(
        self,
        settings: DashboardSettings,
        services: Services | None = None,
        *,
        pages: bool = True,
        intake: Intake | None = None,
        metrics: bool = False,
        schedule: Callable[[], Coroutine[Any, Any, None]] | None = None,
    ) -> None:
        self._stores = OpenStores(settings.storage, services or open_store(settings.storage))
        self._intake = intake
        self._schedule = schedule
        self._scheduled: asyncio.Task[None] | None = None
        gate = Gate(settings, self._stores)
        for_programs: list[Any] = [_alive, _ready, *(intake.routes() if intake else ())]
        if metrics:
            from verdict.entrypoints.metrics import metrics_route

            for_programs.append(metrics_route)
        routes: list[Any] = [
            Router(
                "",
                route_handlers=for_programs,
                opt={KEY_ONLY: True, "exclude_from_csrf": True},
                exception_handlers={Exception: refusal_response},
            )
        ]
        options: dict[str, Any] = {}
        if pages:
            # Only now, since a receiver has no use for the templates or numpy.
            from verdict.entrypoints.web import app as web

            routes += web.routes()
            options = web.options(settings)
        self._app = Litestar(
            routes,
            state=State({"settings": settings, "stores": self._stores, "gate": gate, "intake": intake}),
            middleware=[gate.middleware],
            on_startup=[self._start],
            on_shutdown=[self.aclose],
            logging_config=None,
            openapi_config=None,
            **options,
        )

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            own: Any = own_scope(scope) if scope["type"] == "http" else scope
            await self._app(own, receive, send)

    async def aclose(self) -> None:
        """Ends the schedule and running jobs, and closes the store. A host may call this when it shuts down."""
        if scheduled := self._scheduled:
            scheduled.cancel()
            await asyncio.wait([scheduled])
        if self._intake:
            await self._intake.close()
        await self._stores.aclose()

    async def _start(self) -> None:
        if self._schedule:
            self._scheduled = asyncio.create_task(self._schedule())


@get("/healthz", opt={NEEDS: NOTHING})
async def _alive() -> dict[str, str]:
    return {"status": "ok"}


@get("/readyz", opt={NEEDS: NOTHING})
async def _ready(request: AnyRequest) -> dict[str, str]:
    intake = request.app.state.intake
    with (intake.in_flight if intake else InFlight(1)).place():
        async with request.app.state.stores.home.database.read():
            return {"status": "ok"}
