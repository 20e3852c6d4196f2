"""examples/, run as its README says."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.excerpts import ROOT, excerpt, without_times

EXAMPLES = ROOT / "examples"


def run(*command, exit_code=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | {"PATH": path})
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


def export(folder, *flags):
    path = folder / "export.jsonl"
    path.write_text(run(sys.executable, EXAMPLES / "model_switch/make_export.py", *flags))
    return path


def test_the_broken_agents_notice_names_its_release():
    printed = run(sys.executable, EXAMPLES / "support_agent/walkthrough.py")
    # Where a cohort ends depends on how writes were batched, which moves the rate a little.
    notice = re.search(r"drift notice: .*Tool errors rose from (.+?)% to (.+?)% .* Release r2 ", printed)
    assert notice, printed
    before, after = notice.groups()
    assert float(before) < 5 and float(after) > 40
    assert "finding notice: Errors in new or changed agent runs: tool_error" in printed


def test_a_model_switch_fails_the_check_only_if_it_hurt(tmp_path):
    check = EXAMPLES / "model_switch/check.sh"
    assert excerpt("examples/README.md", 1) in without_times(run(check, export(tmp_path), exit_code=1))
    assert "No change found in" in run(check, export(tmp_path, "--harmless"))
