"""The server, as the commands build it."""

from verdict.entrypoints.receivers.intake import Intake
from verdict.entrypoints.server import Server
from verdict.entrypoints.web.settings import DashboardSettings


def receiver_app(services, tenant_id=None, key=None, **limits):
    settings = DashboardSettings.of_receiver(services.database.url, tenant_id, key)
    return Server(settings, services, pages=False, intake=Intake(services, **limits))


def collector_app(services, tenant_id, key, max_in_flight):
    return receiver_app(services, tenant_id, key, max_in_flight=max_in_flight)
