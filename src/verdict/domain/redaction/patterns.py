"""Secrets and personal data that are known by their shape, such as keys, cards and addresses."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from verdict.domain.redaction.match_checks import (
    follows_phone_word,
    follows_ssn_word,
    has_key_body,
    is_aws_secret,
    is_basic_credential,
    is_card,
    is_email,
    is_iban,
    is_ipv4,
    is_ipv6,
    is_labelled_phone,
    is_literal,
    is_login,
    is_not_another_number,
    is_password,
    is_random,
    is_token,
    is_world_phone,
)
from verdict.domain.redaction.policy import SensitiveKind
from verdict.domain.redaction.view import Site, TextRange, View, around, long_words, words_with

# Placed after a prefix that also starts ordinary names: what follows must look generated.
_RANDOM = r"(?=[\w-]{0,40}?(?:[a-zA-Z]\d|\d[a-zA-Z]|[a-z][A-Z])|[a-zA-Z\d]{20})"

_TOKENS = {
    SensitiveKind.PROVIDER_KEY: (
        r"sk-(?:ant|proj|svcacct|admin|or-v1)-[\w-]{12,}",  # Anthropic, OpenAI, OpenRouter
        rf"sk-{_RANDOM}[\w-]{{17,}}",  # OpenAI and the many that copy it
        r"AIza[\w-]{30,}",  # Google
        r"GOCSPX-[\w-]{20,}",
        r"ya29\.[\w.-]{19,}[\w-]",
        r"1//0[\w-]{40,}",
        r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z\d]{16}(?![A-Za-z\d])",  # AWS
        r"ABSK[A-Za-z\d+/]{60,}=*",
        r"gsk_[A-Za-z\d]{30,}",  # Groq
        r"(?:xai|pplx|csk)-[A-Za-z\d]{30,}",  # xAI, Perplexity, Cerebras
        r"nvapi-[\w-]{40,}",  # NVIDIA
        r"r8_[A-Za-z\d]{30,}",  # Replicate
    ),
    SensitiveKind.GITHUB_TOKEN: (
        r"gh[pousr]_[A-Za-z\d]{20,}",
        rf"github_pat_{_RANDOM}\w{{20,}}",
    ),
    SensitiveKind.SERVICE_TOKEN: (
        r"(?:xox[a-z](?:\.xox[a-z])?|xapp)-\d[A-Za-z\d-]{10,}",  # Slack
        r"(?<=hooks\.slack\.com/)(?:services|workflows|triggers)/[\w/]{20,}",
        r"(?<=/api/webhooks/)\d{15,22}/[\w-]{50,}",  # Discord
        r"[MNO][\w-]{23,25}\.[\w-]{6}\.(?=[\w-]{0,30}\d)[\w-]{27,}",
        r"(?:bot)?\d{8,10}:AA[\w-]{30,}",  # Telegram
        r"[sr]k_(?:live|test|prod)_[A-Za-z\d]{12,}",  # Stripe
        r"whsec_[A-Za-z\d+/]{20,}=*",
        r"(?:hf|api_org)_[A-Za-z\d]{30,}",  # Hugging Face
        r"npm_[A-Za-z\d]{30,}",
        r"pypi-AgE[\w-]{30,}",
        r"rubygems_[a-f\d]{48}",
        r"gl(?:pat|dt|rt|ptt|cbt|ft|imt|oas|soat|agent)-[\w-]{18,}(?:\.\w\w\.\w{9})?",  # GitLab
        r"dckr_(?:pat|oat)_[\w-]{20,}",  # Docker Hub
        r"SG\.[\w-]{20,24}\.[\w-]{30,}",  # SendGrid
        r"(?:SK|key-)[a-f\d]{32}(?![A-Za-z\d])",  # Twilio, Mailgun
        r"[a-f\d]{32}-us\d\d?\b",  # Mailchimp
        r"shp(?:at|ca|pa|ss)_[a-fA-F\d]{32}",  # Shopify
        r"sq0(?:atp|csp)-[\w-]{22,}",  # Square
        r"do[opr]_v1_[a-f\d]{64}",  # DigitalOcean
        r"dapi[a-f\d]{32}",  # Databricks
        rf"hv[sbr]\.{_RANDOM}[\w-]{{24,}}",  # HashiCorp Vault
        r"[A-Za-z\d]{14}\.atlasv1\.[\w-]{40,}",  # Terraform Cloud
        r"dp\.(?:pt|st|sa|ct)\.[\w.-]{40,}",  # Doppler
        r"(?:lin_api|ntn|secret|sbp)_[A-Za-z\d]{40,}",  # Linear, Notion, Supabase
        rf"(?:sb_secret|lsv2_[ps][tk])_{_RANDOM}[\w-]{{24,}}",  # Supabase, LangSmith
        rf"(?:pcsk|glsa|figd)_{_RANDOM}[\w-]{{24,}}",  # Pinecone, Grafana, Figma
        rf"(?:tvly|tskey|PMAK|NRAK)-{_RANDOM}[\w-]{{24,}}",  # Tavily, Tailscale, Postman, New Relic
        r"(?:sntry[su]_|glc_|ATATT3)[\w+/=-]{40,}",  # Sentry, Grafana Cloud, Atlassian
        r"[\w~.]{3}\dQ~[\w~.-]{30,33}[\w~-]",  # Microsoft Entra
    ),
    SensitiveKind.JWT: (
        r"eyJ(?<![_-]eyJ)[\w-]{8,}+={0,2}\.(?:[\w-]*+={0,2}\.){1,3}[\w-]+",
        r"eyJ(?<![_-]eyJ)[\w-]{8,}+\.eyJ[\w-]+",  # unsigned, or cut short
        r"eyJ(?:hbGci|0eXAi)[\w-]{4,80}+\.[\w-]{8,400}+\.[\w-]+",  # the usual header, even after _ or -
    ),
    SensitiveKind.PRIVATE_KEY: (
        r"AGE-SECRET-KEY-1[A-Z\d]{50,}",
        r"LS0tLS1CRUdJTi[A-Za-z\d+/]{0,16}?(?:UFJJVkFURS|BSSVZBVEUg|QUklWQVRF)[A-Za-z\d+/]+=*",
    ),
}

_STARTS_A_WORD = (
    r"(?:(?<![A-Za-z\d])|(?<=%[\dA-Fa-f]{2})|(?=sk-ant-|sk-proj-|gh[pousr]_[A-Za-z\d]{36}|github_pat_))"
)

_PREFIXED_TOKEN = re.compile(
    _STARTS_A_WORD
    + "(?:"
    + "|".join(f"(?P<{kind}>{'|'.join(rows)})" for kind, rows in _TOKENS.items())
    + ")",
    re.ASCII,
)

_EDGE = r"(?:(?<![A-Za-z\d])|(?<=%[02-3][\dA-F]))"  # also after a URL's %20 or %3D

MatchCheck = Callable[[re.Match[str]], bool]

_ARGUMENT = (
    r"""(?:\\{0,7}["'])?"""
    r"""(?P<value>(?<=")[^"\\\n]{1,200}|(?<=')[^'\n]{1,200}|[^\s"'`\\-][^\s"'`\\]*+)"""
)
_OCTETS = r"(?:\d{1,3}\.){3}\d{1,3}"
_DIALLED = r"(?:[ .-]?\d| ?\(\d{1,4}\)|\) ?\d)"
_LETTER = r"\w\u00c0-\u024f\u0370-\u052f"
_MAILBOX = rf"(?<![{_LETTER}])[{_LETTER}](?:[{_LETTER}.%+-]|(?<=\b[oOdD])'){{0,63}}"
_DOMAIN = rf"(?:[{_LETTER}-]{{1,63}}+\.){{1,8}}[A-Za-z]{{2,24}}(?![A-Za-z\d])"
_HOST = r"""(?=[\w\[\x00$/][^\s@/?"',]{0,255}+(?!@))"""
_QUERY_NAME = r"(?i:[?&;#\ufffd](?:[\w-]{0,20}signature|sig|hmac|key|code|ticket|sid|session))"
_LOGIN_FLAG = r"""(?<= )(?:-[a-zA-Z]{0,4}[uU]|-a|--(?:proxy-)?user|--auth)[ =]?\\{0,7}["']?"""
# Its client with any options, or that client's prompt. AUTH takes a password, or a user and a password.
_OPTIONS = r"(?: -\S{1,32}+(?: [^\s-]\S{0,80}+)??){0,8}"
_REDIS = rf"(?:\b(?:redis|valkey|keydb)-cli{_OPTIONS}|(?::\d{{4,5}}(?:\[\d\d?\])?|\bredis)>)"
_COMMAND_END = r"""(?= {0,8}+(?:[\r\n;|&"'`\\]|$))"""
_BEGIN, _END = (
    rf"-{{4,5}} ?{edge} [A-Z\d ]{{0,24}}PRIVATE KEY(?: BLOCK)? ?-{{4,5}}" for edge in ("BEGIN", "END")
)
_PEM_HEADERS = r"(?:\s++[\w-]{1,12}: [^\n]{0,80}+){0,4}+"
_BASE64 = r"[A-Za-z\d+/]"
_PEM_LINE = rf"(?:(?:[^A-Za-z]{{0,24}}?|\s++\S{{1,80}}?[:-](?={_BASE64}{{60}})){_BASE64}{{16,}}+=*+)"

# Text may touch a last group that starts with a digit. Otherwise `:failed` would pass for `:fa`.
_GROUP = r"(?:[a-f\d]{1,4}\b|\d[a-f\d]{0,3}(?!\d))"
_IPV6_REST = rf"(?::{_GROUP}){{7}}|(?::{_GROUP}){{0,6}}:(?::{_GROUP}){{1,6}}|(?::{_GROUP}){{1,6}}::"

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


class Shape(NamedTuple):
    """A pattern for one kind of secret, with an optional check. A group called `value` narrows what is removed.

    To keep matching linear, a repeat that can fail later is bounded or possessive.
    `needs` is a piece of every match, as `View.folded` has it, and spares the pattern where it is absent.
    """

    kind: SensitiveKind
    pattern: re.Pattern[str]
    check: MatchCheck | None
    needs: str


Sites = dict[Site, tuple[Shape, ...]]


def shape(kind: SensitiveKind, pattern: str, check: MatchCheck | None = None, needs: str = "") -> Shape:
    return Shape(kind, re.compile(pattern, re.ASCII), check, needs)


def number(kind: SensitiveKind, pattern: str, check: MatchCheck | None = None, needs: str = "") -> Shape:
    """A number that is no part of a name, a decimal, or a longer run of groups."""
    return shape(kind, rf"(?=[\d(+]){_EDGE}(?<!\d[.-]){pattern}(?![A-Za-wyz\d]|[.-]\d)", check, needs)


def secret(pattern: str, check: MatchCheck = is_literal) -> Shape:
    return shape(SensitiveKind.SECRET, pattern, check)


def option(programs: str, flag: str) -> Shape:
    """The argument of a short flag that takes a password in these programs, and not in others."""
    return secret(rf"\b(?:{programs})\b[^\n|;]{{0,160}}? {flag}{_ARGUMENT}")


# Anchors are written for `View.folded`, in which every digit is a 0. A rare first letter is quickest.
COMMANDS: Sites = {
    around(rb"-(?<= -)(?:p|[abw] |[a-z]{0,4}u|-user|-proxy-user|-auth)", before=200, after=300): (
        secret(rf"""{_LOGIN_FLAG}[^\s:%"']{{0,128}}+[:%](?!//)(?P<value>[^\s"'`\\]++)""", is_login),
        option(r"mysql\w{0,8}|mariadb|7za?", "-p"),
        option(r"sshpass|mongo\w{0,8}|twine", "-p ?"),
        option(r"(?<=\w )login", "-p "),
        option(r"sqlcmd|bcp|zip|unzip|mosquitto_[ps]ub|ipmitool", "-P ?"),
        option(r"redis-cli|valkey-cli", "-a "),
        option(r"ldap\w{1,8}", "-w "),
        option(r"curl", r"-b (?=[^\s=]{1,64}=)"),
    ),
    around(
        rb"passw(?:d(?<=chpasswd)|d(?<=htpasswd)|ord-stdin|ord(?<=[ey] password))", before=240, after=200
    ): (
        secret(rf"\becho (?:-n )?{_ARGUMENT}\S{{0,8}} ?\|[^\n]{{0,200}}?--password-stdin"),
        secret(r"""(?<![^\s"'`])(?P<value>[^\s"'`]{6,64}+).? [ia]s (?:my|the) password""", is_password),
        secret(r"""\w:(?P<value>[^\s"']{1,128}+)["']? ?\| ?(?:sudo )?chpasswd"""),
        secret(rf"htpasswd -(?=\w{{0,4}}b)(?:\w{{0,4}}n\w{{0,4}}|\w{{1,5}} \S+) \S+ {_ARGUMENT}"),
    ),
    around(rb"uth (?<= auth )", before=200, after=300): (
        secret(rf"{_REDIS} (?:AUTH|auth(?= \S++{_COMMAND_END})) (?!default \S){_ARGUMENT}"),
        secret(rf"{_REDIS} (?i:auth) [\w.-]{{1,64}}+ {_ARGUMENT}\S{{0,8}}?{_COMMAND_END}"),
    ),
}
SHAPES: Sites = {
    **COMMANDS,
    around(rb"0(?:[ .-]{0,3}0){12}[0 .-]*", after=3): (
        number(SensitiveKind.CREDIT_CARD, r"(?<![\da-f]{4}-)(?<!\W\.)(?<!\b0,)\d{13,19}", is_card),
        number(SensitiveKind.CREDIT_CARD, r"\d{4}([ .-]| - |  )\d{4}\1\d{4}\1\d{4}", is_card),
        number(SensitiveKind.CREDIT_CARD, r"\d{4}([ .-])\d{6}\1\d{4,5}", is_card),
        number(SensitiveKind.CREDIT_CARD, r"\d{4}([ -])(?:\d{4}\1){2,3}\d{3}", is_card),
    ),
    around(rb"0[0 ().-]{5,}0", before=3, after=5): (
        number(SensitiveKind.SSN, r"(?<![A-Z]-)\d{3}-\d\d-\d{4}", is_not_another_number, "000-00-0000"),
        *(
            number(
                SensitiveKind.SSN,
                rf"\d{{3}}{re.escape(gap)}\d\d{re.escape(gap)}\d{{4}}",
                follows_ssn_word,
                f"000{gap}00{gap}0000",
            )
            for gap in ("", " ", ".", "-")
        ),
        shape(
            SensitiveKind.IP, rf"{_EDGE}(?<!\d\.){_OCTETS}(?![^\W_]|\.\d{{1,3}}\b(?! >|:))", is_ipv4, "0.0"
        ),
        shape(SensitiveKind.PHONE, r"(?<![\d+])(?<!\b[a-z])\+[1-9]\d{9,14}(?![A-Za-wyz\d]|\.\d)", needs="+0"),
        number(SensitiveKind.PHONE, rf"\(?\+(?!\d{{10}})[1-9]{_DIALLED}{{6,14}}", is_world_phone, "+0"),
        number(SensitiveKind.PHONE, r"(?:1[ .-]?)?\(\d{3}\)[ -]?\d{3}[ .-]?\d{4}", needs="(000)"),
        number(
            SensitiveKind.PHONE,
            r"(?<![A-Z]-)(?:1[ -])?\d{3}[ -]\d{3}-\d{4}",
            is_not_another_number,
            "000-0000",
        ),
        number(SensitiveKind.PHONE, r"(?:1\.)?\d{3}\.\d{3}\.\d{4}", is_not_another_number, "000.000.0000"),
        number(
            SensitiveKind.PHONE, r"(?<!\d )(?:1 )?[2-9]\d\d \d{3} \d{4}", follows_phone_word, "000 000 0000"
        ),
        number(SensitiveKind.PHONE, rf"(?<!\d )\(?\d{_DIALLED}{{6,14}}", is_labelled_phone),
    ),
    around(rb"00(?<=[a-z]{2}00)(?:(?<![a-z0]....)|(?<=iban....))[ a-z0-]{11}", before=2, after=36): (
        shape(
            SensitiveKind.IBAN,
            rf"(?i)(?:(?<![A-Z\d])|(?<=IBAN))(?=[A-Z]{{2}}\d)(?:{_IBAN})(?![A-Z\d])",
            is_iban,
        ),
    ),
    words_with(rb":(?<=[0a-f]{4}:)[0a-f]{0,4}:"): (
        shape(SensitiveKind.IPV6, rf"(?i)(?<![^\W_])[a-f\d]{{4}}(?:{_IPV6_REST})", is_ipv6),
    ),
    words_with(rb"@(?<=[^ ]@)"): (
        shape(SensitiveKind.EMAIL, rf"{_MAILBOX}+@{_DOMAIN}", is_email),
        secret(rf"""://[^\s:/"'<>]{{0,128}}+:(?!\d{{2,5}}[/?,"'])(?P<value>[^\s"'<>]{{1,256}}?)@{_HOST}"""),
        secret(r"://(?P<value>[\w-]{16,256}+)(?::x-oauth-basic|:)?@", is_random),
        secret(r"""\w:(?P<value>[^\s:"']{1,128})@(?:tcp|unix)\("""),
        secret(r"""oracle:thin:\w{1,64}/(?P<value>[^\s"']{1,128})@"""),
    ),
    words_with(rb"%00"): (
        shape(SensitiveKind.EMAIL, rf"(?<![\w.+-])[\w.+-]{{1,64}}+%40{_DOMAIN}", is_email),
    ),
    around(rb"=(?<=[a-z]{3}=)[\w%+/.~-]{12,}=*", before=32): (
        secret(rf"{_QUERY_NAME}=(?P<value>[\w%+/.~-]++=*)", is_random),
    ),
    around(rb"b(?:earer[ %+][^ ]{6,}|asic [a-z0+/]{4,}=*)"): (
        shape(
            SensitiveKind.BEARER_TOKEN, r"(?i)bearer(?: |%20|\+)(?P<value>[\w.~+/|-]*[\w~+/-]=*)", is_token
        ),
        shape(SensitiveKind.BASIC_AUTH, r"(?i)basic (?P<value>[a-z\d+/]++=*)", is_basic_credential),
    ),
    around(rb"key(?: block)? ?----", before=48, after=16_384): (
        # With the end in sight everything between goes; without, the lines that look like the body.
        shape(SensitiveKind.PRIVATE_KEY, rf"{_BEGIN}(?P<body>(?:[^-]++|-(?!---))*+){_END}", has_key_body),
        shape(SensitiveKind.PRIVATE_KEY, rf"{_BEGIN}{_PEM_HEADERS}{_PEM_LINE}++(?:\s++{_BASE64}++=*\Z)?"),
    ),
    around(rb"vate key(?=(?: block)? ?----)", before=4128, after=12): (
        shape(
            SensitiveKind.PRIVATE_KEY,
            rf"(?<!\S)(?:{_BASE64}{{60,76}}+\s++){{1,64}}+(?:{_BASE64}++=*\s++)?{_END}",
        ),
    ),
    # An AWS secret has no prefix, but it comes with its key's ID.
    around(rb"ia(?<=a[ks]ia)[a-z0]{16}", after=160): (
        secret(rf"(?<!{_BASE64})(?P<value>{_BASE64}{{40}})(?![\w+/=])", is_aws_secret),
    ),
    around(rb"fied (?:by|with)", before=6, after=300): (
        secret(rf"""(?i)identified (?:with \w{{1,40}} )?by (?=\\{{0,7}}['"]){_ARGUMENT}"""),
    ),
}


def find_shapes(view: View) -> Iterator[TextRange]:
    for start, end in long_words(view):
        for token in _PREFIXED_TOKEN.finditer(view.text, start, end):
            yield TextRange(*token.span(), str(token.lastgroup))
    yield from find_at_sites(view, SHAPES)


def find_at_sites(view: View, sites: Sites) -> Iterator[TextRange]:
    for site, shapes in sites.items():
        for start, end in site(view):
            stretch = view.folded[start:end].decode()
            for kind, pattern, check, needs in shapes:
                if needs not in stretch:
                    continue
                position = start
                while match := pattern.search(view.text, position, end):
                    position = match.end()
                    if check is None or check(match):
                        yield TextRange(*match.span(pattern.groupindex.get("value", 0)), kind)
                    elif kind is SensitiveKind.CREDIT_CARD:
                        position = match.start() + 1  # in "2026 4111 ..." it starts one group later
