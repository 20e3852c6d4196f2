"""Which field names hold credentials, and which values look like one."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from verdict.domain.redaction.view import Anchors

_TOKEN = re.compile(r"[\w+/%.~:|-]{12,}+={0,2}", re.ASCII)
_CODE = re.compile(r"\d{3,10}|\d{3,4}[ -]\d{3,4}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SYLLABLES = re.compile(r"(?i)(?![a-f]+$)[^aeiouy\d]{0,3}(?:[aeiouy]{1,2}[^aeiouy\d]{1,3})*[aeiouy]{0,2}")
_MIXED = re.compile(r"(?=.*[A-Za-z]).*?(?:\d|\w[!@#$%^&*+]++\w)")
_REFERENCE = re.compile(
    r"""(?x)(?:(?i:bearer|basic|token)\ )?(?:
      \$(?:[A-Z_][A-Z\d_]*+|[a-z_]++(?:[A-Z][a-z]++)*|\d|env:\w++)(?:(?:\.|->)\w++)*  # $TOKEN
    | [$#%@]?\{[\w\ .:{}\[\]()'"|?!$-]*+ | \$\(.*           # ${TOKEN}, {{ token }}, $(cat file)
    | %\w++% | %(?:\(\w++\))?[sdvq]                         # %TOKEN%, %s
    | <[A-Za-z\ /|_-]*+>? | \[(?:[A-Z]++|filtered|hidden)]  # <your key>, [MASK]
    | (?i:(?:[a-z]++[_-])?your[_\ -][a-z_\ -]++)            # YOUR_API_KEY
    | (?:[a-z]{2,6}[_-]){0,2}(?:[*.•…?]++|[xX]{3,}+)        # ****, sk-...
    | true | false | null | include | omit | same-origin    # a setting
    )"""
)
_NOT_A_PASSWORD = re.compile(
    r"""(?x)
      \w++://.* | [~.]{0,2}(?:/[A-Z]?[a-z._\d-]*+)++   # an address or a path
    | \d++(?:[a-z]{1,2}|-?[a-z]{3,10})                 # 2nd, 30s, 256-bit
    | \d++[.:/-][\d.:/TZ+-]*+                          # a date, a time or a version
    | [^\[]*+\[.*].* | \\.* | [^(]*+\(.*[|?\\].*       # a regular expression
    | [A-Za-z_.]+\.[a-z]++:\d++                        # file.py:12
    | (?i:(?:sha|md|aes|rsa|[her]s|utf|base|oauth|argon|pbkdf|ed|tls|ipv|x|v)-?\d++[a-z]{0,2}(?:-\w++)*+)
    """
)
# Only the start of a long value is examined.
_SAMPLE = 64

_OTHER_SCRIPTS = "пароль токен 密码 密碼 口令 密钥 パスワード 비밀번호 şifre hasło lösenord"
# Every one of _ENDINGS contains one of these. They are what is searched for in running text.
_ANCHORS = """
    pass pw secret token key auth cookie cred phrase code pin otp cvv cvc psk _pat salt bearer sessid jsession
    kennwort wachtwoord contrase senha
"""
_COMMON_WORDS = "keyword encode decode unicode bytecode codec ping passed passing credit authority"
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d])(?=\d+$)")
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")
_LONGEST_NAME = 96


def looks_random(value: str) -> bool:
    """Whether a generator wrote it: it falls into many short pieces, few of which can be pronounced."""
    if not _TOKEN.fullmatch(value):
        return False
    pieces = _PIECE.findall(value, 0, _SAMPLE)
    joints = len(pieces) - len(re.findall(r"[A-Za-z\d]+", value[:_SAMPLE]))
    wordy = sum(len(piece) for piece in pieces if len(piece) > 3 and _SYLLABLES.fullmatch(piece))
    allowed = 0.6 if joints < 6 or value.isalpha() else 0.8
    return joints >= 3 and wordy < allowed * sum(map(len, pieces))


def looks_like_password(value: str) -> bool:
    """Whether it could be no ordinary word: it mixes letters with digits or signs, or is random."""
    sample = value[:_SAMPLE]
    if len(value) < 6 or " " in value or is_reference(value) or _NOT_A_PASSWORD.fullmatch(sample):
        return False
    return _MIXED.match(sample) is not None or looks_random(value)


def is_strong_password(value: str) -> bool:
    """Whether it also has both letter cases, which the names of files and settings seldom do."""
    return looks_like_password(value) and value not in (value.lower(), value.upper()) and "/" not in value


def is_reference(value: str) -> bool:
    """Whether it is a variable, a template's gap or an obvious stand-in."""
    return _REFERENCE.fullmatch(value) is not None and not (
        value[0] in "{<" and looks_random(value[1:].rstrip("}>"))
    )


class Holds(Enum):
    """What kind of value a field's name implies."""

    NOTHING = auto()
    PASSWORD = auto()  # chosen by a person, so it may look like any word
    SECRET = auto()
    COOKIES = auto()
    AUTHORIZATION = auto()
    CODE = auto()  # a secret if the value is a few digits
    MAYBE_PASSWORD = auto()  # a secret if the value looks like a password
    MAYBE = auto()  # a secret if the value looks random


# The name alone does not settle these.
UNSURE = frozenset({Holds.CODE, Holds.MAYBE_PASSWORD, Holds.MAYBE})


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PASSWORD = _any(f"""
    password passwd passphrase passcode passwort kennwort wachtwoord contraseña contrasena senha de_passe
    {_OTHER_SCRIPTS}
""")
_SECRET_KEYS = _any("""
    api secret private priv access auth encryption decryption signing master license licence subscription
    hmac jwt preshared unseal
""")
_PLAIN_KEYS = _any("""
    public pub publishable site primary foreign sort partition range hash row cache idempotency dedup dedupe
    routing object s3 file blob index lookup unique group map dict translation i18n message issue project
    host intent evaluated start next lock state config
""")
_PLAIN_TOKENS = _any("""
    page next prev previous continuation pagination cursor sync resume cancel cancellation idempotency
    eos bos pad unk sep cls mask stop start end special first last max min num per each unexpected
    input output prompt completion total design
""")
_QUESTION = _any("is has have needs need requires require use uses show hide allow enable ask skip no with")
_SUFFIX = _any("""
    value val string str text plain plaintext raw hash hex b64 base64 base data pem confirmation confirm
    old new prod production dev staging test live primary secondary backup
""")

_DESCRIPTIVE = _any("""
    type kind name user username login ids? description title format scopes? provider region host port path
    domain url uri file status owner required length count at in expires expiry ttl version algorithm method
    arn address policy encoder field hint pattern regex error endpoint ref prefix sha digest fingerprint label
""")

# Matched against the end of a name written as lower_case_words. The first match decides.
_ENDINGS = (
    (Holds.MAYBE, rf"^{_QUESTION}_\w*(?:password|token|secret|key|credential|cookie)s?"),
    (Holds.MAYBE_PASSWORD, r"^(?:pass|pwd|pw|tokens|auth)|(?:forgot|change|reset)_password|nopasswd"),
    (Holds.PASSWORD, rf"[^_]*{_PASSWORD}s?|pass_(?:word|phrase|code)|(?:seed|recovery|secret)_phrase"),
    (Holds.MAYBE, r"(?:first|second|last|next|render|forward|backward|single|multi|boarding|proxy)_pass"),
    (Holds.CODE, r"pin|pin_?code|t?otp|cv[vc]"),
    (Holds.CODE, r"(?:otp|mfa|2fa|auth|access|security|verification|recovery|backup)_codes?"),
    (Holds.PASSWORD, r"(?:db|smtp|ftp|user|admin|root|ssh|store|key|require|master)?(?:pass|pwd|pw)"),
    (Holds.NOTHING, rf"{_PLAIN_TOKENS}_tokens?"),
    (Holds.SECRET, r"[^_]*token|(?:access|refresh|auth|api|bearer|session|id|oauth|secret|csrf)_?tokens"),
    (Holds.SECRET, rf"[^_]*secrets?|credentials?|creds|psk|[^_]*api_?keys?|{_SECRET_KEYS}_?keys?"),
    (Holds.COOKIES, r"cookies?(?:_header)?"),
    (Holds.AUTHORIZATION, r"authori[sz]ation(?:_header)?"),
    (Holds.NOTHING, rf"{_PLAIN_KEYS}_keys?|^keys?"),
    (Holds.MAYBE, r"(?:app|account)?keys?|tokens|auth(?:_header)?|bearer|pat|salt|(?:j|php)sess(?:ion)?id"),
    (Holds.NOTHING, _DESCRIPTIVE),
    (Holds.MAYBE_PASSWORD, r"(?:password|passwd)_\w+"),
    (Holds.MAYBE, r"(?:token|secret|api_?key)_\w+"),
)

_RULES = [(holds, re.compile(rf"(?:[^_]*+_)*?(?:{ending})")) for holds, ending in _ENDINGS]
_SUFFIXES = re.compile(rf"(?:_{_SUFFIX}|_v?\d+)+$")


def words_of(name: str) -> str:
    """A name in one spelling: `X-API-Key`, `xApiKey` and `x api key` all give `x_api_key`."""
    return "_".join(filter(None, _WORD_BREAK.split(name[-_LONGEST_NAME:]))).lower()


def is_descriptive(name: str) -> bool:
    """Whether a field, such as `type` or `expires_at`, only says something about a credential."""
    return re.fullmatch(_DESCRIPTIVE, words_of(name).rpartition("_")[2]) is not None


def is_secret_value(value: str, holds: Holds) -> bool:
    if holds is Holds.MAYBE:
        return looks_random(value) and not _UUID.fullmatch(value)
    if holds is Holds.MAYBE_PASSWORD:
        return looks_like_password(value)
    return _looks_like_code(value) if holds is Holds.CODE else bool(value.strip())


class Names:
    """Tells what a field holds from its name, by whole words, using the built-in names and the user's own."""

    def __init__(self, own: Iterable[str]) -> None:
        own_words = [words_of(name).split("_") for name in own]
        self._own = [re.compile(rf"(?<![^_]){'_?'.join(words)}s?$") for words in own_words]
        anchors = [*_ANCHORS.split(), *_OTHER_SCRIPTS.split(), *(words[-1] for words in own_words)]
        self.anchors = Anchors(anchors, not_within=_COMMON_WORDS.split())
        self._remembered = lru_cache(maxsize=4096)(self._judge)

    def holds(self, name: str) -> Holds:
        return self._remembered(name[-_LONGEST_NAME:])

    def holds_within(self, container: Holds, name: str) -> Holds:
        """What a field holds inside a credential's container. Some, such as `type`, only describe it."""
        own = self.holds(name)
        if own is not Holds.NOTHING and (own not in UNSURE or container in UNSURE):
            return own
        if not is_descriptive(name):
            return container
        return Holds.MAYBE_PASSWORD if container is Holds.PASSWORD else Holds.MAYBE

    def _judge(self, name: str) -> Holds:
        if name in ("KEY", "--key"):  # unlike `key`, which every map has
            return Holds.MAYBE
        words = words_of(name)
        stem = _SUFFIXES.sub("", words)
        if any(ending.search(words) or ending.search(stem) for ending in self._own):
            return Holds.PASSWORD
        return next((holds for holds, ending in _RULES if ending.fullmatch(stem)), Holds.NOTHING)


def _looks_like_code(value: str) -> bool:
    return _CODE.fullmatch(value) is not None or looks_random(value)
