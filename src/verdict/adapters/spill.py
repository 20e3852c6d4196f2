"""Values that are too large to hold together, kept in a temporary file."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from verdict.domain.errors import InputError

T = TypeVar("T")


class Spilled(Generic[T]):
    """Implements `Spill`. The file has no name, so it goes with this object or with the process."""

    def __init__(self, values: Iterable[T]) -> None:
        self._starts: list[int] = []
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for value in values:
                self._starts.append(self._file.tell())
                pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"This many calls need room in the temporary folder, which TMPDIR names: {error.strerror}"
            ) from error

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[T]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)
