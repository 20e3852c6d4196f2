"""Structs that hold arrays, as compressed MessagePack. An array is its type, its shape and its bytes."""

from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard

T = TypeVar("T")


def pack(value: object) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(value, enc_hook=_from_array), level=1)


def unpack(packed: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(zstandard.decompress(packed), type=kind, dec_hook=_to_array)


def _from_array(array: Any) -> object:
    return array.dtype.str, array.shape, array.tobytes()


def _to_array(kind: type, value: Any) -> object:
    dtype, shape, data = value
    return np.frombuffer(data, dtype).reshape(shape).copy()
