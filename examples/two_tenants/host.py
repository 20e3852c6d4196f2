"""A FastAPI application that signs its customers in, and shows each its own Verdict."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from secrets import compare_digest

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPBasic

from verdict.dashboard import create_app

# Stands in for your own accounts.
PASSWORDS = {"acme": os.environ["ACME_PASSWORD"], "globex": os.environ["GLOBEX_PASSWORD"]}

dashboard = create_app(storage="sqlite:///./verdict.db")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await dashboard.aclose()


app = FastAPI(lifespan=lifespan)
app.mount("/verdict", dashboard)


# Middleware, because FastAPI's dependencies do not run for a mounted application.
@app.middleware("http")
async def sign_in(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    tenant = await tenant_of(request)
    if tenant is None:
        return Response("Sign in", 401, {"WWW-Authenticate": 'Basic realm="Support"'})
    request.state.verdict_registry_tenant = tenant
    return await call_next(request)


async def tenant_of(request: Request) -> str | None:
    try:
        login = await HTTPBasic()(request)
    except HTTPException:
        return None
    if login and (password := PASSWORDS.get(login.username)):
        return login.username if compare_digest(login.password.encode(), password.encode()) else None
    return None
