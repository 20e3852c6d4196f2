"""Records a few runs of a scripted support agent for each tenant. One of Globex's lookups times out."""

from contextlib import suppress

import verdict

ORDERS = {"acme": ["A-1", "A-2", "A-3"], "globex": ["G-1", "G-2"]}


def look_up(order: str) -> str:
    if order == "G-2":
        raise TimeoutError("The warehouse did not answer")
    return "shipped"


def answer(order: str) -> None:
    with verdict.agent_run(name="support") as run, run.turn(user_input=f"Where is order {order}?") as turn:
        status = "hard to find just now"
        with suppress(TimeoutError), turn.tool("look_up", arguments={"order": order}) as tool:
            status = look_up(order)
            tool.set_output(status)
        turn.set_output(f"Order {order} is {status}.")


for tenant, orders in ORDERS.items():
    # The SDK captures for one tenant at a time.
    verdict.init(storage="sqlite:///./verdict.db", service_name="support-api", tenant_id=tenant)
    for order in orders:
        answer(order)
    verdict.shutdown()
