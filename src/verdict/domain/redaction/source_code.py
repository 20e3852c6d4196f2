"""Recognises unquoted text after a credential's name as code or prose that holds no secret."""

import re

from verdict.domain.redaction.literals import looks_random
from verdict.domain.redaction.names import words_of

_NOT_A_VALUE = frozenset(
    """
    none null nil undefined true false yes no on off await new async yield lambda function fn func not typeof
    str string int integer number float bool boolean bytes any unknown object text varchar char dict list
    optional required missing invalid expired unset empty hidden redacted masked incorrect denied ok n/a
    include omit same-origin inherit read write
    """.split()  # noqa: SIM905
)
_NAME = r"[A-Za-z_][A-Za-z_]*\d{0,3}"
_IDENTIFIER = re.compile(rf"[&*@:!]?{_NAME}[?!]?")
# A call, an index, a generic type, or a path of attributes.
_COMPOUND = re.compile(
    rf"[&*@$!(]{{0,2}}{_NAME}(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*+!?(?:[(\[<].*|(?P<end>[?!]?))|\(.*\)|\(\w*"
)
_TYPE_OR_STAND_IN = re.compile(
    r"(?:[A-Z][a-z]+)*(?:Str|String|Bytes|Token|Credentials|Type)|[A-Z][a-z]+To-[A-Za-z]+|(?:TOKEN|PASSWORD|KEY)]?"
)
_CREDENTIAL_WORD = re.compile(r"pass(?:word)?|pwd?|secret|token|key|credentials?|cookie|hash")
_COMMON_VARIABLE = re.compile(
    r"[a-z]{1,2}|pwd|tok|key|hash|data|value|result|raw|\w+_(?:input|arg|param|str)"
)
_STATEMENT_GOES_ON = re.compile(r" (?:if|or|and|as|[+|?&]\S?) |;\s|,(?:\n|$)")
_CODE_LEAD = re.compile(
    r"\b(?:const|let|var|val|final|private|public|static|String|string|auto|def|if|return)\b"
)
_IN_BRACKETS = re.compile(r"(?:\w\(|\{)[^)}]*$")


def is_expression(value: str, lead: str = "", name: str = "", gap: str = ": ", after: str = "") -> bool:
    """Judge `value` in `{lead}{name}{gap}{value}{after}`. When unsure, it is a literal."""
    if value.lower() in _NOT_A_VALUE or value.startswith(("${", "$(", "{{", "<%", "--")):
        return True
    if not any(map(str.isalnum, value)) or _TYPE_OR_STAND_IN.fullmatch(value):
        return True
    if value == name and "_" in name:
        return True
    compound = _COMPOUND.fullmatch(value)
    if compound and compound["end"] is None:
        return _is_balanced_call(value, after)
    if compound and re.search(r"\.|::|->", value):
        return not any(map(looks_random, value.split("."))) and not re.search(r"[a-z]\d\d+!?$", value)
    if not _IDENTIFIER.fullmatch(value) or looks_random(value):
        return False
    return _is_variable(value, lead, name, gap, after)


def _is_balanced_call(value: str, after: str) -> bool:
    """`read(path)` and `env[` before a quote are code; `Tr0ub(dor3x` is a password with a bracket in it."""
    head = re.split(r"[(\[<]", value, maxsplit=1)[0]
    if looks_random(head):
        return False
    return (
        bool(re.search(r"[(\[]$|[)\]>]", value))
        or after.startswith((",", '"', "'", "\\", " "))
        or "." in head
    )


def _is_variable(value: str, lead: str, name: str, gap: str, after: str) -> bool:
    if re.search(r"\d", value) and not _CODE_LEAD.search(lead):
        return False
    is_statement = "=" in gap and gap != "="  # spaced, as shell variables and queries never are
    if is_statement and (
        _CODE_LEAD.search(lead) or lead.startswith("    ") or _COMMON_VARIABLE.fullmatch(value)
    ):
        return True
    if name.startswith(("self.", "this.")) or ":=" in gap or value[0] in "&*@:":
        return True
    if gap != "=" and _STATEMENT_GOES_ON.match(after):
        return True
    ends_argument = after.startswith((",", ")", "}", " }", ";"))
    if ends_argument and (_IN_BRACKETS.search(lead) or (lead.isspace() and not after[1:2].strip())):
        return True
    words, last_of_name = words_of(value).split("_"), words_of(name).rpartition("_")[2]
    if len(words) == 1:
        return words[0] == last_of_name and (is_statement or ends_argument)
    # hashed_password, API_KEY
    return _CREDENTIAL_WORD.fullmatch(words[-1]) is not None and (
        value.isupper()
        or ends_argument
        or words_of(name).endswith(words_of(value))
        or (is_statement and words[-1] == last_of_name)
    )
