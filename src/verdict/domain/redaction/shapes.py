"""What is known by its shape: where to look, what to match, and a check on the match.

A group called `value` narrows what is removed. Every repeat that can fail later is bounded or possessive.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from verdict.domain.redaction import checks
from verdict.domain.redaction.placeholders import Kind
from verdict.domain.redaction.tokens import PREFIXED_TOKEN
from verdict.domain.redaction.view import Site, Span, View, around, long_words, words_with


class Shape(NamedTuple):
    kind: Kind
    pattern: re.Pattern[str]
    check: Callable[[re.Match[str]], bool] | None


def shape(kind: Kind, pattern: str, check: Callable[[re.Match[str]], bool] | None = None) -> Shape:
    return Shape(kind, re.compile(pattern, re.ASCII), check)


# A number stands alone when it is no part of a name, a decimal, or a longer run of groups.
_ALONE = r"(?<![A-Za-z\d])(?<!\d[.-])"
_ENDS = r"(?![A-Za-z\d]|[.-]\d)"
_NOT_IN_UUID = r"(?<![\da-f]{4}-)"
_ACCENTED = r"\u00c0-\u024f\u0370-\u052f"
_PEM_LABEL = r"[A-Z\d ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_ARGUMENT = r"""(?:\\*["'])?(?P<value>(?<=")[^"\\\n]{1,200}|(?<=')[^'\n]{1,200}|[^\s"'`\\-][^\s"'`\\]*+)"""
_OPTIONS = r"\b[^\n|;]{0,160}? "
_QUERY_NAMES = r"[\w-]{0,20}signature|sig|hmac|key|code|auth|jwt|ticket|sid|session"

_IBAN_COUNTRIES = {
    15: "NO", 16: "BE", 18: "DK FI FO GL NL", 19: "MK SI", 20: "AT BA EE KZ LT LU XK", 21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM", 24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "PT", 26: "IS TR", 27: "FR GR IT MC MR SM", 28: "AL AZ BY CY DO GT HU LB PL SV",
    29: "BR EG PS QA UA", 30: "JO KW MU", 31: "MT SC", 32: "LC", 33: "RU",
}  # fmt: skip
_IBAN = "|".join(
    rf"(?:{countries.replace(' ', '|')})\d\d(?:[ -]?[A-Z\d]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)

SHAPES: dict[Site, tuple[Shape, ...]] = {
    around(rb"0[0 ().-]{5,}0", before=2, after=3): (
        shape(Kind.CREDIT_CARD, rf"{_ALONE}{_NOT_IN_UUID}\d{{13,19}}{_ENDS}", checks.is_card),
        shape(
            Kind.CREDIT_CARD,
            rf"{_ALONE}\d{{4}}([ .-]| - |  )(?:\d{{4}}\1\d{{4}}\1\d{{4}}|\d{{6}}\1\d{{4,5}}){_ENDS}",
            checks.is_card,
        ),
        shape(
            Kind.CREDIT_CARD,
            rf"{_ALONE}\d{{4}}([ -])(?:\d{{4}}\1){{2}}(?:\d{{4}}\1)?\d{{3}}{_ENDS}",
            checks.is_card,
        ),
        shape(Kind.SSN, rf"{_ALONE}(?<![A-Z]-)\d{{3}}-\d\d-\d{{4}}{_ENDS}", checks.is_not_another_number),
        shape(Kind.SSN, rf"{_ALONE}\d{{3}}([ .-]?)\d\d\1\d{{4}}{_ENDS}", checks.follows_ssn_word),
        shape(
            Kind.IP,
            r"(?<![A-Za-z\d])(?<!\d\.)(?:\d{1,3}\.){3}\d{1,3}(?![A-Za-z\d]|\.\d{1,3}(?!\d))",
            checks.is_ipv4,
        ),
        shape(
            Kind.PHONE,
            r"(?<![\w+])\(?\+ ?[1-9](?:[ .-]?\d| ?\(\d{1,4}\)|\) ?\d){6,14}(?![A-Za-wyz\d])",
            checks.is_international_phone,
        ),
        shape(Kind.PHONE, rf"{_ALONE}(?:1[ .-]?)?\(\d{{3}}\)[ -]?\d{{3}}[ .-]?\d{{4}}(?!\d)"),
        shape(
            Kind.PHONE,
            rf"{_ALONE}(?<![A-Z]-)(?:1[ .-])?\d{{3}}(?:[ -]\d{{3}}-|\.\d{{3}}\.)\d{{4}}(?![A-Za-wyz\d]|[.-]\d)",
            checks.is_not_another_number,
        ),
        shape(
            Kind.PHONE, rf"{_ALONE}(?<!\d )(?:1 )?[2-9]\d\d \d{{3}} \d{{4}}{_ENDS}", checks.follows_phone_word
        ),
        shape(
            Kind.PHONE, rf"{_ALONE}(?<!\d )\(?\d(?:[ .-]?\d|\) ?\d){{6,14}}{_ENDS}", checks.is_labelled_phone
        ),
    ),
    around(rb"00(?<=[a-z]{2}00)(?<![a-z0]....)[ a-z0-]{11}", before=2, after=36): (
        shape(Kind.IBAN, rf"(?i)(?<![A-Z\d])(?=[A-Z]{{2}}\d)(?:{_IBAN})(?![A-Z\d])", checks.is_iban),
    ),
    words_with(rb":(?<=[0a-f]:)[0a-f]{0,4}:"): (
        shape(
            Kind.IPV6,
            r"(?i)(?<![a-z\d])[a-f\d]{2,4}(?:::?[a-f\d]{1,4}\b){1,7}(?:::)?(?![a-z\d]|:[a-f\d]{2}:)",
            checks.is_ipv6,
        ),
    ),
    words_with(rb"@(?<=[^ ]@)"): (
        shape(
            Kind.EMAIL,
            rf"(?<![\w{_ACCENTED}])[\w{_ACCENTED}](?:[\w.%+{_ACCENTED}-]|(?<=\b[oOdD])'){{0,63}}+@(?:[\w{_ACCENTED}-]{{1,63}}+\.){{1,8}}[A-Za-z]{{2,24}}(?![A-Za-z\d(])",
            checks.is_email,
        ),
        shape(
            Kind.SECRET,
            r"://[^\s:/\"'<>]{0,128}+:(?!\d{1,5}[/?,\"'])(?P<value>[^\s\"'<>]{1,256}?)@(?=[\w\[\x00$][^\s@/?\"',]{0,255}+(?!@))",
            checks.is_literal,
        ),
        shape(Kind.SECRET, r"://(?P<value>[\w-]{16,256}+)(?::x-oauth-basic|:)?@", checks.is_random),
        shape(Kind.SECRET, r"\w:(?P<value>[^\s:\"']{1,128})@(?:tcp|unix)\(", checks.is_literal),
    ),
    words_with(rb"%00"): (
        shape(
            Kind.EMAIL,
            r"(?<![\w.+-])[\w.+-]{1,64}+%40(?:[\w-]{1,63}+\.){1,8}[A-Za-z]{2,24}\b",
            checks.is_email,
        ),
    ),
    words_with(
        rb"=(?:(?<=ure=)|(?<=sig=)|(?<=mac=)|(?<=key=)|(?<=ode=)|(?<=ket=)|(?<=sid=)|(?<=ion=))[^ ]{12}"
    ): (
        shape(
            Kind.SECRET,
            rf"(?i)(?:[?&;#\ufffd]|(?<!\S)(?=\S{{0,20}}signature))(?:{_QUERY_NAMES})=(?P<value>[\w%+/.~=-]++)",
            checks.is_random,
        ),
    ),
    around(rb"bearer[ %+][^ ]{6,}"): (
        shape(
            Kind.BEARER_TOKEN, r"(?i)bearer(?: |%20|\+)(?P<value>[\w.~+/|:-]*[\w~+/-]=*)", checks.is_password
        ),
    ),
    around(rb"basic [a-z0+/]{4,}=*"): (
        shape(Kind.BASIC_AUTH, r"(?i)basic (?P<value>[a-z\d+/]++=*)", checks.is_basic_credential),
    ),
    around(rb"private key(?: block)? ?----", before=48, after=16_384): (
        # With its end in sight, everything between goes. Without, the lines that look like its body.
        shape(
            Kind.PRIVATE_KEY,
            rf"-{{4,5}} ?BEGIN {_PEM_LABEL}(?=[^-]{{0,80}}?(?:[A-Za-z\d+/]{{16}}|Proc-)|\s*+[\w+/=.]++\s*+-)(?:[^-]|-(?!---))*+-{{4,5}} ?END {_PEM_LABEL}",
        ),
        shape(
            Kind.PRIVATE_KEY,
            rf"-{{4,5}} ?BEGIN {_PEM_LABEL}(?:\s+[\w-]{{1,12}}: [^\n]*)*+(?:[^A-Za-z]{{0,24}}?[A-Za-z\d+/]{{16,}}+=*)++(?:\s+[A-Za-z\d+/]+=*\Z)?",
        ),
    ),
    around(rb"-(?<= -)(?:[upabw]|-user|-proxy-user|-auth)", before=200, after=300): (
        shape(
            Kind.SECRET,
            r"""(?<= )(?:-[uU]|--user|--proxy-user|--auth|-a)[ =]?\\*["']?[^\s:"']{0,128}+:(?!//|\d{1,5}(?!\S)|\$)(?P<value>(?:(?<=')[^'\n]|[^\s"'`\\])++)""",
            checks.is_login,
        ),
        shape(Kind.SECRET, rf"\b(?:mysql\w*|mariadb[\w-]*|7za?){_OPTIONS}-p{_ARGUMENT}", checks.is_literal),
        shape(
            Kind.SECRET,
            rf"\b(?:sshpass|(?:docker|podman|az|oc|cf|registry) login|mongo\w*){_OPTIONS}-p ?{_ARGUMENT}",
            checks.is_literal,
        ),
        shape(Kind.SECRET, rf"\b(?:redis-cli|valkey-cli){_OPTIONS}-a {_ARGUMENT}", checks.is_literal),
        shape(
            Kind.SECRET,
            rf"\b(?:sqlcmd|bcp|zip|unzip|mosquitto_\w+|ipmitool){_OPTIONS}-P ?{_ARGUMENT}",
            checks.is_literal,
        ),
        shape(Kind.SECRET, rf"\bldap\w+{_OPTIONS}-w {_ARGUMENT}", checks.is_literal),
        shape(Kind.SECRET, rf"\bcurl{_OPTIONS}-b (?=[^\s=]{{1,64}}=){_ARGUMENT}", checks.is_literal),
    ),
    around(rb"identified (?:by|with)", after=300): (
        shape(Kind.SECRET, rf"(?i)identified (?:with \w+ )?by (?=\\*['\"]){_ARGUMENT}", checks.is_literal),
    ),
}


def find_shapes(view: View) -> Iterator[Span]:
    for start, end in long_words(view):
        for token in PREFIXED_TOKEN.finditer(view.text, start, end):
            yield Span(*token.span(), str(token.lastgroup))
    for site, shapes in SHAPES.items():
        for start, end in site(view):
            for kind, pattern, check in shapes:
                position = start
                while match := pattern.search(view.text, position, end):
                    if check is None or check(match):
                        yield Span(*match.span(pattern.groupindex.get("value", 0)), kind)
                        position = match.end()
                    else:
                        # A number may start inside a run that was refused; a value cannot.
                        position = match.end() if "value" in pattern.groupindex else match.start() + 1
