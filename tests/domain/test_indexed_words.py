import random

from verdict.domain.traces.search import indexed_words, query_words


def test_a_text_has_the_same_words_whether_or_not_spaces_part_its_plain_ones_from_the_rest():
    draw = random.Random(1)
    pieces = [
        "Card",
        "it’s",
        "Café",
        "e\u0301",
        "\u0301",
        "ﬁn",
        "a_b",
        "x1",
        "Straße",
        "東京",
        "नमस्ते",
        "½",
        "—",
        "\n",
    ]
    for _ in range(500):
        text = "".join(draw.choice(pieces) + draw.choice(("", " ", ".")) for _ in range(8))
        assert indexed_words(text) == indexed_words(text.replace(" ", "\u00a0"))
        assert indexed_words(text) >= set(query_words(text))
