"""Which field names hold credentials. A name is judged by its words, never by a substring."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache


class Holds(Enum):
    NOTHING = auto()
    PASSWORD = auto()  # chosen by a person, so it may look like any word
    SECRET = auto()
    COOKIES = auto()
    AUTHORIZATION = auto()
    CODE = auto()  # a secret if the value is a few digits
    MAYBE = auto()  # a secret if the value looks random


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


PASSWORD_WORDS = """
    password passwd passphrase passcode passwort kennwort wachtwoord contraseña contrasena senha mot.de.passe
    lösenord hasło haslo şifre salasana adgangskode passord parola пароль 密码 密碼 口令 パスワード 비밀번호
"""
_PASSWORD = _any(PASSWORD_WORDS)
_SECRET_KEYS = _any("""
    api secret private priv access auth app application account admin client consumer encryption decryption
    crypto signing master license licence subscription service session shared storage webhook hmac jwt aes
    ssh deploy role write preshared recovery unseal
""")
_PLAIN_KEYS = _any("""
    public pub publishable site primary foreign sort partition range hash row cache idempotency dedup dedupe
    routing object s3 file blob index lookup unique group map dict translation i18n message issue project
    host intent evaluated start next storage redis lock state config
""")
_PLAIN_TOKENS = _any("""
    page next prev previous continuation pagination cursor sync resume cancel cancellation idempotency
    eos bos pad unk sep cls mask stop start end special first last current max min num per each unexpected
    input output prompt completion total design lexer
""")
_QUESTION = _any("is has have needs need requires require use uses show hide allow enable ask skip no with")
_SUFFIX = _any("value val string str text plain plaintext raw hash hex b64 base64 base data pem confirmation confirm"
               " old new prod production dev staging test live primary secondary header")  # fmt: skip

# Matched against the end of a name written as lower_case_words. The first match decides.
_ENDINGS = (
    (Holds.NOTHING, rf"^{_QUESTION}_\w+|(?:forgot|reset|change)_password|(?:old)?pwd(?<=oldpwd)|top_secret"),
    (
        Holds.PASSWORD,
        rf"[^_]*{_PASSWORD}s?|pass_(?:word|phrase|code)|(?:seed|recovery|secret)_phrase|mnemonic",
    ),
    (
        Holds.MAYBE,
        r"^pass|(?:first|second|last|next|render|forward|backward|single|multi|boarding|proxy)_pass",
    ),
    (Holds.PASSWORD, r"(?:db|smtp|ftp|user|admin|root|ssh|store|key|require|master)?(?:pass|pwd|pw)"),
    (Holds.NOTHING, rf"{_PLAIN_TOKENS}_tokens?"),
    (Holds.SECRET, r"(?:access|refresh|auth|api|bearer|session|id|oauth|secret|csrf)_?tokens|[^_]*token"),
    (Holds.SECRET, rf"[^_]*secrets?|credentials?|creds|psk|[^_]*api_?keys?|{_SECRET_KEYS}_?keys?"),
    (Holds.COOKIES, r"cookies?"),
    (Holds.AUTHORIZATION, r"authori[sz]ation"),
    (
        Holds.CODE,
        r"pin|pin_?code|t?otp|cv[vc]|(?:otp|mfa|fa|auth|access|security|verification|recovery)_codes?",
    ),
    (Holds.NOTHING, rf"{_PLAIN_KEYS}_keys?|^keys?"),
    (Holds.MAYBE, r"keys?|tokens|auth|bearer|pat|(?:j|php)sess(?:ion)?id"),
)
_RULES = [(holds, re.compile(rf"(?<![^_])(?:{ending})$")) for holds, ending in _ENDINGS]
_SUFFIXES = re.compile(rf"(?:_{_SUFFIX}|_v?\d+)+$")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d])(?=\d+$)")
_LONGEST_NAME = 96


def words_of(name: str) -> str:
    """`X-API-Key`, `xApiKey` and `x api key` all give `x_api_key`."""
    return "_".join(filter(None, _WORD_BREAK.split(name))).lower()


class Names:
    def __init__(self, own: Iterable[str]) -> None:
        endings = ["_?".join(map(re.escape, words_of(name).split("_"))) for name in own]
        self._own = [(Holds.PASSWORD, re.compile(rf"(?<![^_]){ending}s?$")) for ending in endings]
        self._remembered = lru_cache(maxsize=4096)(self._judge)

    def holds(self, name: str) -> Holds:
        return self._remembered(name[-_LONGEST_NAME:])

    def _judge(self, name: str) -> Holds:
        words = words_of(name)
        stem = _SUFFIXES.sub("", words)
        if any(ending.search(words) or ending.search(stem) for _, ending in self._own):
            return Holds.PASSWORD
        return next((holds for holds, ending in _RULES if ending.search(stem)), Holds.NOTHING)
