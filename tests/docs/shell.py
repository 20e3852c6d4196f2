"""Runs shell examples in a real bash, whose `verdict` commands are handed back to this process.

Of other programs, only a few text tools exist there. So `pip`, `make` and `curl` do nothing, and no example's
variables reach the product.
"""

import os
import re
import shutil
import subprocess
import sys

import click
import httpx
from click.testing import CliRunner

from tests.docs.pages import PROJECT
from tests.support.needs import missing
from verdict.entrypoints.cli import cli, with_default_command

_TOOLS = ("cat", "cut", "jq", "sha256sum")
_PROGRAMS = PROJECT["scripts"]
_PRELUDE = """
set -e
command_not_found_handle() { :; }
hand_back() {
  printf '%s\\0' "$@" > "$EXCHANGE/arguments"
  echo >&$ASK
  read -r code <&$ANSWER
  cat "$EXCHANGE/output"
  return $code
}
""" + "".join(f'{name}() {{ hand_back {name} "$@"; }}\n' for name in _PROGRAMS)

_SERVERS = ("dashboard", "receive-otlp", "serve")


class Shell:
    """`ran` has the arguments and result of each command that could run here, and `parsed` the others' arguments."""

    def __init__(self, exchange):
        self.ran, self.parsed, self._exchange = [], [], exchange
        for tool in _TOOLS:
            (exchange / tool).symlink_to(shutil.which(tool) or missing(f"{tool} is not on PATH"))

    def run(self, script, **variables):
        (asked, ask), (answer, answered) = os.pipe(), os.pipe()
        names = {
            "PATH": self._exchange,
            "EXCHANGE": self._exchange,
            "ASK": ask,
            "ANSWER": answer,
            **variables,
        }
        bash = subprocess.Popen(
            [shutil.which("bash"), "--norc", "-c", _PRELUDE + script],
            env={"HOME": os.environ["HOME"], **{name: str(value) for name, value in names.items()}},
            pass_fds=(ask, answer),
            stdin=subprocess.DEVNULL,
        )
        os.close(ask), os.close(answer)
        with bash, os.fdopen(asked) as questions, os.fdopen(answered, "w") as answers:
            for _ in questions:
                program, *arguments = (self._exchange / "arguments").read_text().split("\0")[:-1]
                output = self._command([*program.split("-", 1)[1:], *arguments])
                (self._exchange / "output").write_text(output, encoding="utf-8")
                print(0, file=answers, flush=True)
        assert bash.returncode == 0, script

    def said(self, *words):
        """The output of the latest command that has all of these words."""
        return next(output for arguments, output in reversed(self.ran) if set(words) <= set(arguments))

    def _command(self, arguments):
        arguments = [self._filled_in(each) for each in with_default_command(arguments)]
        context = _parse(arguments)
        if context is None or not _can_run(context, arguments):
            self.parsed.append(arguments)
            return ""
        if context.info_name in _SERVERS:
            output = _serve(arguments)
        else:
            done = CliRunner().invoke(
                cli, [*arguments, *["--yes"] * ("yes" in context.params)], catch_exceptions=False
            )
            allowed = (0, 1, 3) if context.params.get("fail_on_regression") else (0,)
            assert done.exit_code in allowed, f"verdict {' '.join(arguments)}\n{done.output}"
            output = done.stdout
        self.ran.append((arguments, output))
        return output

    def _filled_in(self, argument):
        return re.search(r"pol_\w+", self.said("preview"))[0] if argument == "POLICY_ID" else argument


def _parse(arguments):
    """The innermost command's context. None if the example names a file that only its reader has."""
    command, name, context = cli, "verdict", None
    try:
        while True:
            context = command.make_context(name, list(arguments), parent=context)
            if not isinstance(command, click.Group) or not context._protected_args:
                return context
            name, command, arguments = command.resolve_command(
                context, context._protected_args + context.args
            )
    except click.BadParameter as error:
        if not re.search("does not exist|No such file", error.message):
            raise
    except click.exceptions.Exit:
        pass
    return None


def _can_run(context, arguments):
    """Not what goes on for ever, is slow, or would leave this test's own folder, database and servers."""
    given = context.params
    if context.info_name == "collector" or "page_size" in given:
        return False
    if context.info_name == "demo" and given["serve"]:
        return False
    if (context.info_name == "service" and not given["once"]) or (
        context.info_name == "shipper" and not given["status"]
    ):
        return False
    home = os.environ["HOME"]
    return not any(
        re.search(r"^/|https?://|sqlite:////", each.removeprefix(f"{home}/")) for each in arguments
    )


def _serve(arguments):
    """Starts a server on a free port of loopback, and gives its answer to a health check."""
    command = [sys.executable, "-m", "verdict", *arguments, "--host", "127.0.0.1", "--port", "0"]
    environment = {**os.environ, "BROWSER": "true"}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, env=environment
    ) as server:
        try:
            said = ""
            while not (address := re.search(r"http://127.0.0.1:\d+", said)):
                said += (line := server.stderr.readline())
                assert line, said
            path = "/api/health" if "dashboard" in arguments else "/healthz"
            return httpx.get(address[0] + path, timeout=60, trust_env=False).raise_for_status().text
        finally:
            server.terminate()
