"""Lists a tenant's agent runs through GraphQL, and reads the findings of each through the read port."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import httpx

from verdict.read_port import StorageVerdictReadPort, VerdictReadPort
from verdict.storage import SQLiteStorage

RUNS = """query ($after: String) {
  tenantId
  agentRuns(first: 2, after: $after) { nodes { runId requestPreview } pageInfo { hasNextPage endCursor } }
}"""


def pages(host: httpx.Client) -> Iterator[dict[str, Any]]:
    page = {"hasNextPage": True, "endCursor": None}
    while page["hasNextPage"]:
        response = host.post("graphql", json={"query": RUNS, "variables": {"after": page["endCursor"]}})
        answer = response.raise_for_status().json()
        if "errors" in answer:
            sys.exit(answer["errors"][0]["message"])
        yield answer["data"]
        page = answer["data"]["agentRuns"]["pageInfo"]


def audit(host: httpx.Client, port: VerdictReadPort) -> None:
    for page in pages(host):
        for run in page["agentRuns"]["nodes"]:
            # The port authorizes nobody, so it is given the tenant that the host signed in.
            if read := port.get_agent_run(tenant_id=page["tenantId"], run_id=run["runId"]):
                findings = ", ".join(each.code for each in read.findings) or "no findings"
                print(f"{read.tenant_id}  {run['requestPreview']}  {findings}")


if __name__ == "__main__":
    url, user = sys.argv[1:]
    login = user, os.environ[f"{user.upper()}_PASSWORD"]
    with httpx.Client(base_url=url, auth=login, timeout=60) as host, SQLiteStorage("./verdict.db") as storage:
        audit(host, StorageVerdictReadPort(storage))
