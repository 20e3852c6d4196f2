"""Checks that confirm or reject a pattern's match: checksums, and the words around it."""

import base64
import binascii
import ipaddress
import re

from verdict.domain.redaction.names import is_reference, looks_like_password, looks_random

Match = re.Match[str]

_NEAR = 32

_ISSUER = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})"  # Visa
    r"|(?:5[0-8]\d|22[2-9]|2[3-6]\d|27[0-2]|220)\d{13}"  # Mastercard, Maestro, Mir
    r"|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?|35\d{14}"  # American Express, Diners, JCB
    r"|6[02-57]\d{14}(?:\d{3})?"  # Discover, UnionPay, RuPay
)
_NUMBERED = r"(?:[ _]?(?:no|number|id))?[\"'\\ .:#=]*$"
# A changelog's heading, and a package in a lock file: "  name (1.2.3.4)", "  name (>= 1.2.3.4)".
_VERSION_LINE = re.compile(
    r"(?:#{1,6} +\[?|\[(?=[\d.]+\](?: [-(]|: http))"
    r"| {2,8}[a-z][\w-]* \((?:[=~<>!]{1,2} )?(?:[\d.]+, [=~<>!]{1,2} )?)(?=[\d.]+(?:[\])]|[ -]+\(?\d{4}-|\s*$))",
    re.MULTILINE,
)
_PACKAGE_SUFFIX = re.compile(r"[._-](?:whl|tar|zip|jar|deb|rpm|nupkg|exe|amd64|x86|cp\d|py\d|rc|beta|alpha)")
_CALL_OR_PATH = re.compile(r"\(\)|:[/~]|:[a-z-]{1,40}/")
_DATE_OR_DECIMAL = re.compile(
    r"\+?(?:\d{4}-\d\d-\d\d(?: \d\d)?|\d+\.\d+(?:[ -]+\d+\.\d+)*|\d\d?[./-]\d\d?[./-]\d{4})"
)


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_ARTICLE_NUMBER = _words(rf"\b(?:order|invoice|tracking|ticket|serial|sku|isbn|imei|part){_NUMBERED}")
_RECORD_NUMBER = _words(rf"(?:\bseed|(?<!card)(?<!account)_id|\btrace|\bspan|\buser|\bmessage){_NUMBERED}")
_PHONE_WORD = _words(
    r"phone|\bt[eé]l\b|mobile?\b|\bcell|\bfax|whatsapp|\bsms|hotline|(?:my|her|his|our|their) number"
    r"|\bcall|\bdial|\bring\b|\btext (?:me|us)|\breach|contact"
    r"|tel[eé]fon[eo]?|handy|m[oó]vil|celular|电话|手机|電話|携帯|전화|телефон"
)
# A search that ignores case is slow, and most numbers follow no such word.
_PHONE_HINT = re.compile(_PHONE_WORD.pattern.replace(r"\b", ""))
_PHONE_LABEL = _words(
    rf"(?:{_PHONE_WORD.pattern})(?:[ _]?(?:number|no|me|us|is|at|on))*(?:[^\w\n]|[是は]){{0,6}}$"
)
_SSN_WORD = _words(r"ssn|social.security")
_HTTP_CLIENT = _words(r"\b(?:curl|https?|xh) ")
_VERSION_WORD = _words(
    r"(?:version|\bver|\bv|firmware|\bsection|\bclause|chapter|§|\boid|\brev|\bbuild|版本号?|バージョン|ビルド|버전|версия"
    r"|versi[oó]ne?|vers[aã]o)(?: is| number| no|[是为は])?[\"'\\ .:：=(>#]*$"
    r"|[\w\]][=~<>]=$|(?<![/\w.-])(?-i:[A-Z][a-z]+[A-Za-z]*)/$"
)
_VERSION_HINT = _words(
    r"(?:\b(?:build|release|driver|installed|(?:upgraded?|updated?) (?:to|from)) |[a-z][_-]|(?-i:\.[A-Z]\w+) )$"
)
_VERSION_COLUMN = _words(
    r"(?:\w+[ _])?(?:version|ver|build|release|installed|latest|wanted)"
    r"|.{0,4}(?:版本号?|バージョン)"
)
_FILE_TYPE = _words(
    r"\.(?:png|jpe?g|gif|svg|webp|avif|ico|js|mjs|ts|tsx|jsx|css|json|ya?ml|txt|html|pdf|tgz|lock|conf"
    r"|service|socket|timer|target|mount|slice|scope|shape|dot)$|\.(?-i:[A-Z][a-z]+[A-Z])\w*$|@v?\d+\.\d+\.\d"
)
_LOGIN = _words(
    r"://[^/?#:\s\"',]*(?::(?!\d+[?#])[^/\s\"']*)?$|\b(?:ssh|scp|sftp|rsync)(?: -\w(?: [\w~/.][\w~/.-]*+)?)* $"
)


def is_card(match: Match) -> bool:
    digits = _digits(match)
    if not _ISSUER.fullmatch(digits):
        return False
    if digits == match[0] and (_follows(_ARTICLE_NUMBER, match) or _follows(_RECORD_NUMBER, match)):
        return False
    luhn = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(digits[::-1]))
    return luhn % 10 == 0


def is_iban(match: Match) -> bool:
    compact = re.sub(r"[ -]", "", match[0])
    return int("".join(str(int(sign, 36)) for sign in compact[4:] + compact[:4])) % 97 == 1


def is_not_another_number(match: Match) -> bool:
    return not _follows(_ARTICLE_NUMBER, match)


def follows_ssn_word(match: Match) -> bool:
    return _follows(_SSN_WORD, match)


def follows_phone_word(match: Match) -> bool:
    return _follows(_PHONE_WORD, match, within=40)


def is_world_phone(match: Match) -> bool:
    return len(_digits(match)) >= 9 and not _DATE_OR_DECIMAL.fullmatch(match[0])


def is_labelled_phone(match: Match) -> bool:
    if _DATE_OR_DECIMAL.fullmatch(match[0]):
        return False
    before = match.string[max(match.start() - _NEAR, 0) : match.start()]
    if before.isascii() and not _PHONE_HINT.search(before.lower()):
        return False
    return _follows(_PHONE_LABEL, match)


def is_ipv4(match: Match) -> bool:
    """Whether it is an address that could identify someone, and not loopback, a mask or a four-part version."""
    first, *rest = (int(octet) for octet in match[0].split("."))
    if first in (0, 127) or first > 254 or max(rest) > 255 or (first < 10 and rest[1] == 0 and rest[0] > 0):
        return False
    if _follows(_VERSION_WORD, match) or _PACKAGE_SUFFIX.match(match.string, match.end()):
        return False
    if not _is_private(first, rest[0]) and (_is_on_version_line(match) or _is_in_version_column(match)):
        return False
    if rest[1:] == [0, 0] and not match.string.startswith("/", match.end()):
        return False
    return not (first != 10 and max(first, *rest[:2]) < 32 and _follows(_VERSION_HINT, match))


def is_ipv6(match: Match) -> bool:
    """Whether it is an address in a network in use. Code such as `::2` and `a::b` is valid IPv6 too."""
    try:
        ipaddress.IPv6Address(match[0])
    except ValueError:
        return False
    first = match[0].partition(":")[0].lower()
    if len(first) == 4 and match[0].count(":") == 7:
        return True
    return re.fullmatch(r"[23]\w{3}|f[cdef]\w\w", first) is not None and (
        not match[0].replace(":", "").isdigit() or match[0].count(":") > 2
    )


def is_email(match: Match) -> bool:
    if match[0].startswith("git@") or _CALL_OR_PATH.match(match.string, match.end()):
        return False
    return not _FILE_TYPE.search(match[0]) and not _follows(_LOGIN, match, within=160)


def is_basic_credential(match: Match) -> bool:
    value = match["value"].rstrip("=")
    try:
        pair = base64.b64decode(value + "==").decode()
    except (binascii.Error, UnicodeDecodeError):
        return False
    return ":" in pair and pair.isprintable()


def is_literal(match: Match) -> bool:
    return not is_reference(match["value"])


def has_key_body(match: Match) -> bool:
    """Whether a key lies between the BEGIN and END lines, and not just code or prose that names them."""
    return re.search(r"[A-Za-z\d+/]{16}|^\s*[\w+/=]+\s*$", match["body"]) is not None


def is_token(match: Match) -> bool:
    """Whether what follows "bearer" is too long for a word of prose, or unlike one."""
    value = match["value"]
    return is_password(match) or (is_literal(match) and (len(value) >= 16 or value.count(".") == 2))


def is_password(match: Match) -> bool:
    return looks_like_password(match["value"])


def is_random(match: Match) -> bool:
    return looks_random(match["value"])


def is_login(match: Match) -> bool:
    """`-u name:password`, as opposed to a container's `-u user:group`."""
    return is_password(match) or (is_literal(match) and _follows(_HTTP_CLIENT, match, within=200))


def is_aws_secret(match: Match) -> bool:
    return match["value"] not in (match["value"].lower(), match["value"].upper()) and is_random(match)


def _follows(words: re.Pattern[str], match: Match, within: int = _NEAR) -> bool:
    return words.search(match.string, max(match.start() - within, 0), match.start()) is not None


def _digits(match: Match) -> str:
    return re.sub(r"\D", "", match[0])


def _is_private(first: int, second: int) -> bool:
    return (first, second) in ((192, 168), (169, 254)) or (first == 172 and 16 <= second < 32)


def _is_on_version_line(match: Match) -> bool:
    line = match.string.rfind("\n", max(match.start() - 160, 0), match.start()) + 1
    lead = _VERSION_LINE.match(match.string[line : match.end() + 24]) if match.start() - line <= 160 else None
    return lead is not None and line + lead.end() == match.start()


def _is_in_version_column(match: Match) -> bool:
    """Whether a row above, in a table with bars, tabs, commas or aligned columns, calls this column a version."""
    *above, row = match.string[max(match.start() - 4000, 0) : match.start()].split("\n")
    for separator in (r"\|", "\t", ",", ";", " {2,}"):
        if column := len(re.findall(separator, row.lstrip(" "))):
            for cells in (re.split(separator, line.lstrip(" ")) for line in reversed(above)):
                if len(cells) <= column:
                    break
                if _VERSION_COLUMN.fullmatch(cells[column].strip(' *"\r')):
                    return True
    return False
