import io
import random

from verdict.adapters.importers.pipes import PipeCopy


def test_a_pipes_copy_reads_back_from_anywhere_and_shows_no_text_on_disk():
    chance = random.Random(1)
    content = b"".join(b"ada@example.com %d\n" % chance.getrandbits(30) for _ in range(10_000))

    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, chance.randrange(1, 50_000)))

    disk = io.BytesIO()
    copy = PipeCopy(Trickle(content), disk)
    assert len(disk.getvalue()) == len(content) and b"example" not in disk.getvalue()
    first, second = copy.open(), copy.open()
    assert first.read(100) == content[:100]
    for start in chance.sample(range(len(content)), 20):
        second.seek(start - len(content), io.SEEK_END)
        assert second.read(70_000) == content[start : start + 70_000]
    assert first.read() == content[100:]
