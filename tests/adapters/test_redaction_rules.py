import pytest

from verdict.adapters.toml_files import load_rules
from verdict.domain.errors import InputError
from verdict.redaction import redact

RULES = "fields = ['door_word']\ndisable = ['ip']\n[patterns]\nemployee = 'EMP-\\d{6}'\n"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_rules_are_read_from_toml(tmp_path, encoding, newline):
    path = tmp_path / "rules.toml"
    path.write_text(RULES, encoding=encoding, newline=newline)
    redacted = redact("EMP-123456 8.8.8.8 door_word=sesame", rules=load_rules(path))
    assert redacted == "<EMPLOYEE> 8.8.8.8 door_word=<SECRET>"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"fields = [", "not valid"),
        (b"feilds = []", "unknown field `feilds`"),
        (b"fields = 'door'", "Expected `array`"),
        (b"disable = ['ips']", "cannot disable 'ips'"),
        (RULES.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    path = tmp_path / "rules.toml"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=rf"rules\.toml.*{message}"):
        load_rules(path)
