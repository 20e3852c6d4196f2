"""The TOML files that people type: rubrics, redaction rules and prices."""

import os
import re
import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from verdict.domain.errors import InputError
from verdict.domain.redaction import RedactionPolicy, RedactionRules, Redactor
from verdict.domain.values import RULES_VARIABLE

# The parser says where it stopped. The first of these that its line holds says what to do.
_REMEDIES = {
    r"^[^\"']*[“”„‘’«»]": "Use straight quotation marks",
    r"^[^\"']*[^\S \t]": "Replace the line's no-break spaces with plain ones",
    r"^```": "Remove the code fence",
    r"= *(True|TRUE|False|FALSE|yes|no)\b": "Write true or false in lower case",
    r"= *(\$|\d+,\d|\.\d)": "Write a bare number with a decimal point, such as 0.5",
    r'".*\\': "Put text with backslashes in 'single' quotation marks",
    r"= *[^\W\d]": "Put text in quotation marks",
    r"^[^=\[]*:": "Write name = value",
}


def read_toml(path: str | PathLike[str], holding: str) -> dict[str, Any]:
    """Reads a TOML file. `holding` names its content for error messages, as in "the rubric"."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        fault = str(error.strerror)
    except UnicodeDecodeError:
        fault = "it is not UTF-8. Save it as UTF-8"
    except tomllib.TOMLDecodeError as error:
        fault = f"it is not valid TOML: {error}{_remedy(text, str(error))}"
    except (RecursionError, ValueError):
        fault = "it is nested too deeply, or holds a number that is too long"
    raise InputError(f"Cannot read {holding} {path}: {fault}")


def load_rules(path: str | Path) -> RedactionRules:
    table = read_toml(path, "the redaction rules")
    try:
        return msgspec.convert(table, RedactionRules)
    except ValueError as error:
        remedy = (
            ". Put fields and disable above [patterns]" if "`array` - at `$.patterns" in str(error) else ""
        )
        raise InputError(f"The redaction rules {path} are not valid: {error}{remedy}") from error


def load_redactor(rules_file: Path | None = None) -> Redactor:
    """A redactor with the rules in this file, or else in the one that the environment names.

    The fallback makes sure that no command or server leaves the user's rules out.
    """
    named = rules_file or os.environ.get(RULES_VARIABLE)
    return Redactor(RedactionPolicy(rules=load_rules(named)) if named else RedactionPolicy())


def _remedy(text: str, fault: str) -> str:
    number = re.search(r"\(at line (\d+)", fault)
    line = text.split("\n")[int(number[1]) - 1 if number else -1][:1000]
    return next((f". {remedy}" for sign, remedy in _REMEDIES.items() if re.search(sign, line)), "")
