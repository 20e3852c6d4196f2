"""A program that was written against a release keeps working in every later one."""

import json

import click
import pytest

from tests.release.changelog import unannounced
from tests.release.surface import PROMISES, broken, commands, parameters, surface


def test_every_promise_is_kept():
    assert unannounced(broken(json.loads(PROMISES.read_text()), surface())) == []


def test_only_a_break_that_an_upgrade_step_names_is_accepted():
    changelog = (
        "### Upgrading\n\n- `verdict go` has no `--fast`, and --slow stays.\n- `Judge` needs `--slow`.\n\n"
        "### Fixed\n\n- `verdict stop` is gone.\n\n"
        "## 1.0\n\n### Upgrading\n\n- `verdict stop` needs a name.\n"
    )
    others = ["$ verdict go: --slow is gone", "$ verdict stop is gone", "Judge(): model is new and required"]
    assert unannounced(["$ verdict go: --fast is gone", *others], "1.0", changelog) == others


@pytest.mark.parametrize(
    ("later", "faults"),
    [
        (lambda a, b=1, new=0, *, c, newer=0: None, []),
        (lambda a=0, b=1, *, c=0: None, []),
        (lambda a, *, c: None, ["f: b is gone"]),
        (lambda a, b=2, *, c: None, ["f: b was '#1 = 1' and is '#1 = 2'"]),
        (lambda a, b, *, c: None, ["f: b was '#1 = 1' and is '#1 required'"]),
        (lambda a, new=0, b=1, *, c: None, ["f: b was '#1 = 1' and is '#2 = 1'"]),
        (lambda a, b=1, *, c, new: None, ["f: new is new and required"]),
    ],
)
def test_a_signature_may_only_grow(later, faults):
    assert list(broken({"f": parameters(lambda a, b=1, *, c: None)}, {"f": parameters(later)})) == faults


def test_a_command_may_only_grow():
    def described(*choices, name="go"):
        command = click.Command(
            name, params=[click.Option(["--as"], type=click.Choice(choices) if choices else str)]
        )
        return dict(commands(click.Group(commands=[command]), "$"))

    assert list(broken(described("csv"), described("csv", "tsv"))) == []
    assert list(broken(described("csv"), described())) == []
    assert list(broken(described("csv"), described("tsv"))) == ["$ go: --as=csv is gone"]
    assert list(broken(described("csv"), described("csv", name="run"))) == ["$ go is gone"]
