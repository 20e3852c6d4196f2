"""Ships a good release, starts a monitor, ships a bad one, and prints what the webhook is told."""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from stand_ins import StandIns

AGENT = sys.executable, Path(__file__).resolve().with_name("agent.py")
VERDICT = sys.executable, "-m", "verdict"

with StandIns() as server, tempfile.TemporaryDirectory() as folder:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("VERDICT_")}
    environment |= {
        "OPENAI_BASE_URL": server.url,
        "OPENAI_API_KEY": "unused",
        "VERDICT_WEBHOOK_URL": f"{server.url}/webhook",
    }

    def run(*command):
        return subprocess.check_output(command, cwd=folder, env=environment)

    run(*AGENT, "r1", "160")
    # A normal range needs hours of traffic, and this takes seconds. So it tests cohorts against the first release.
    method = "--sequential-method", "quadratic_alpha_spending_v1", "--prospective-target", "120"
    run(*VERDICT, "monitor", "start", *method)
    run(*AGENT, "r2", "70")
    run(*VERDICT, "service", "--once")
    for notice in server.notices:
        print(f"The webhook got a {notice['kind']} notice: {notice['text']}")
    server.shutdown()
