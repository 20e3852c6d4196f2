from collections import Counter
from importlib.resources import files

import pytest


@pytest.mark.parametrize("other", ["sqlite", "postgres"])
def test_no_two_migrations_of_a_database_share_a_number(other):
    names = [each.name for each in (files("verdict.adapters.sql") / "migrations").iterdir()]
    numbers = Counter(name[:4] for name in names if not name.endswith(f".{other}.sql"))
    assert numbers.most_common(1)[0][1] == 1
