"""A copy of a pipe that can be read many times, and that puts no unredacted text on disk."""

import hashlib
import io
import secrets
from typing import IO, Any

_BLOCK_BYTES = 2**16


class PipeCopy:
    """The pipe's bytes in `file`, encrypted with SHAKE-128 in counter mode under a key that stays in memory."""

    def __init__(self, pipe: IO[bytes], file: IO[bytes]) -> None:
        self._file, self._key, self.size = file, secrets.token_bytes(32), 0
        while block := pipe.read(_BLOCK_BYTES - self.size % _BLOCK_BYTES):
            self.size += file.write(self._masked(block, self.size))

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Reader(self), _BLOCK_BYTES)

    def read(self, position: int, most: int) -> bytes:
        self._file.seek(position)
        return self._masked(self._file.read(min(most, _BLOCK_BYTES - position % _BLOCK_BYTES)), position)

    def _masked(self, data: bytes, position: int) -> bytes:
        """Encrypts or decrypts bytes that lie within one block."""
        block, start = divmod(position, _BLOCK_BYTES)
        mask = hashlib.shake_128(self._key + block.to_bytes(8)).digest(start + len(data))[start:]
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))


class _Reader(io.RawIOBase):
    def __init__(self, copy: PipeCopy) -> None:
        self._copy, self._position = copy, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._copy.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._copy.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
