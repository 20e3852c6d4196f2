from itertools import product

from msgspec import msgpack

from verdict.domain.drift.tags import TagCensus


def test_tags_that_follow_from_the_customer_do_not_crowd_it_out():
    calls = [{"customer": f"c{n}", "plan": f"p{n % 4}", "region": f"r{n % 7}"} for n in range(40)]
    assert TagCensus().observe(calls) == ["customer", "plan", "region"]


def test_the_widest_of_too_many_independent_tags_is_given_up_however_they_arrive():
    calls = [{"a": str(a), "b": str(b), "c": str(c)} for a, b, c in product(range(30), range(7), range(4))]
    census = TagCensus()
    for first in range(0, len(calls), 100):
        census = msgpack.decode(msgpack.encode(census), type=TagCensus)
        census.observe(calls[first : first + 100])
    assert census.observe(calls[:1]) == TagCensus().observe(calls) == ["b", "c"]
