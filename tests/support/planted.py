"""Draws secrets that look real, so that none has to be committed, and plants them in templates."""

import base64
import re
import string
from pathlib import Path

ALNUM = string.ascii_letters + string.digits
PLACEHOLDER = re.compile(r"<[A-Z][A-Z_6]+(?::[0-9a-f]{12})?>")
_SLOT = re.compile("«(=?)(.*?)»")


def _chars(rng, count, alphabet=ALNUM):
    return "".join(rng.choices(alphabet, k=count))


def _digits(rng, count):
    return _chars(rng, count, string.digits)


def _mixed(rng, count, alphabet=ALNUM):
    middle = [*_chars(rng, count - 5, alphabet), _digits(rng, 1), *rng.choice(["aZ", "kQ", "xB"])]
    rng.shuffle(middle)
    return _chars(rng, 1) + "".join(middle) + _chars(rng, 1)


def _word(rng):
    return "".join(rng.choice("bdfgklmnrv") + rng.choice("aeiou") for _ in range(4))


def _base64(data):
    return base64.b64encode(data).decode()


def _password(rng):
    chosen = _word(rng).title() + rng.choice(["", "_", "@", "#"]) + _digits(rng, rng.randint(2, 4))
    return rng.choice([chosen, chosen + "!", _mixed(rng, 14), _mixed(rng, 20, ALNUM + "!@%^*+-_")])


def _card(rng):
    stem = rng.choice(["4", "52", "6011"]).ljust(4, "5") + _digits(rng, 11)
    total = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(stem))
    return rng.choice(["", " ", "-"]).join(re.findall("....", stem + str(-total % 10)))


def _pem(rng, line_break):
    label = rng.choice(["", "RSA ", "OPENSSH ", "ENCRYPTED "]) + "PRIVATE KEY"
    body = [_base64(rng.randbytes(size)) for size in (48, 48, 7)]
    return line_break.join([f"-----BEGIN {label}-----", *body, f"-----END {label}-----"])


def _jwt(rng):
    parts = (b'{"alg":"HS256"}', f'{{"sub":"{_word(rng)}"}}'.encode(), rng.randbytes(32))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


# These are recognised with no name beside them.
SELF_EVIDENT = {
    "openai": lambda rng: "sk-" + _mixed(rng, 48),
    "anthropic": lambda rng: "sk-ant-" + "api03-" + _mixed(rng, 95, ALNUM + "-_"),
    "google": lambda rng: "AIza" + _mixed(rng, 35),
    "aws_id": lambda rng: "AKIA" + _chars(rng, 16, string.ascii_uppercase + "234567"),
    "github": lambda rng: "ghp_" + _mixed(rng, 36),
    "gitlab": lambda rng: "glpat-" + _mixed(rng, 20),
    "slack": lambda rng: f"xoxb-{_digits(rng, 12)}-{_digits(rng, 12)}-{_mixed(rng, 24)}",
    "stripe": lambda rng: "sk_live_" + _mixed(rng, 24),
    "huggingface": lambda rng: "hf_" + _chars(rng, 34, string.ascii_letters),
    "sendgrid": lambda rng: f"SG.{_mixed(rng, 22)}.{_mixed(rng, 43)}",
    "telegram": lambda rng: f"bot{_digits(rng, 10)}:AA{_mixed(rng, 33)}",
    "jwt": _jwt,
    "pem": lambda rng: _pem(rng, "\n"),
    "pem_escaped": lambda rng: _pem(rng, "\\n"),
    "pem_one_line": lambda rng: _pem(rng, " "),
    "email": lambda rng: f"{_word(rng)}.{_word(rng)}@{_word(rng)}.{rng.choice(['com', 'co.uk'])}",
    "card": _card,
    "ssn": lambda rng: f"{rng.randint(100, 665)}-{rng.randint(10, 99)}-{rng.randint(1000, 9999)}",
    "ip": lambda rng: ".".join(str(rng.randint(20, 126)) for _ in range(4)),
    "ipv6": lambda rng: "2a02:{:x}:{:x}::{:x}".format(*rng.choices(range(256, 65536), k=3)),
}
SECRETS = SELF_EVIDENT | {
    "password": _password,
    "word": _word,
    "phrase": lambda rng: " ".join(_word(rng) for _ in range(3)),
    "marks": lambda rng: _mixed(rng, 8) + rng.choice([";", ", ", " #", "}", ")"]) + _mixed(rng, 8),
    "pin": lambda rng: str(rng.randint(100_000, 999_999)),
    "opaque": lambda rng: rng.choice([_mixed(rng, 24), _mixed(rng, 40), rng.randbytes(16).hex()]),
    "hex": lambda rng: rng.randbytes(16).hex(),
    "aws": lambda rng: _mixed(rng, 40, ALNUM + "/+"),
    "base64": lambda rng: _base64(rng.randbytes(32)),
    "basic": lambda rng: _base64(f"{_word(rng)}:{_mixed(rng, 13)}".encode()),
}


def templates(name):
    lines = (Path(__file__).with_name("redaction_cases") / name).read_text(encoding="utf-8").splitlines()
    return [line.replace("⏎", "\n") for line in lines if line and not line.startswith("##")]


def plant(template, rng):
    """The template filled in, and what must remain of it when every placeholder is written as §."""
    filled = _SLOT.sub(lambda slot: slot[2] if slot[1] else SECRETS[slot[2]](rng), template)
    return filled, _SLOT.sub("§", template)
