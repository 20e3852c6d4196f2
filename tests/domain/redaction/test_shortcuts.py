"""The cheap tests that spare a pattern must never spare one that would match."""

import random
import re

import pytest

from verdict.domain.redaction import match_checks, redact
from verdict.domain.redaction.patterns import SHAPES, find_at_sites
from verdict.domain.redaction.view import View

WORDS = (
    "",
    "Phone: ",
    "CALL me at ",
    "Tél ",
    "TELEFONO ",
    "电话是",
    "ssn ",
    "Order ",
    "My Number is ",
    "recall ",
    "%20",
)
FORMS = ("###-##-####", "#########", "##.##.#.##", "+###########", "+## ## #### ####", "(###) ###-####")
MORE_FORMS = ("###-###-####", "###.###.####", "### ### ####", "#######", "(+##) ### ### ###", "####-##-##")


def test_numbers_are_found_as_they_are_without_the_shortcuts(monkeypatch):
    draw = random.Random(1)

    def number():
        form = list(draw.choice(FORMS + MORE_FORMS))
        if draw.random() < 0.4:
            form[draw.randrange(len(form))] = draw.choice(("", " ", "-", ".", "\u00a0", "\u2011", "##"))
        return draw.choice(WORDS) + re.sub("#", lambda _: draw.choice("0123456789"), "".join(form))

    views = [View(number() + draw.choice((" ", ", ", "\n")) + number()) for _ in range(2000)]
    found = [list(find_at_sites(view, SHAPES)) for view in views]
    monkeypatch.setattr(match_checks, "_PHONE_HINT", re.compile(""))
    plain = {site: tuple(each._replace(needs="") for each in shapes) for site, shapes in SHAPES.items()}
    assert found == [list(find_at_sites(view, plain)) for view in views]
    assert {each.kind.name for some in found for each in some} >= {"PHONE", "SSN", "IP"}


@pytest.mark.parametrize("gap", ["", " ", ".", "-"])
def test_a_labelled_social_security_number_is_found_however_it_is_divided(gap):
    assert redact("ssn " + gap.join(("078", "05", "1120"))) == "ssn <SSN>"
