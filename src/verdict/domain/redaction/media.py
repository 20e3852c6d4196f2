"""Inline images, audio and files, which are replaced by a short marker."""

import re
from collections.abc import Mapping

_DATA_URL = re.compile(r"data:([\w.+-]{1,40})/[\w.+;=-]{1,200};base64,[\w+/=\s%-]*+", re.ASCII)
_BASE64 = re.compile(r"[\w+/=\r\n-]{16,}+", re.ASCII)
_PAYLOAD_FIELDS = frozenset({"data", "bytes", "blob", "base64", "b64_json", "file_data", "content", "result"})
_TYPE_FIELDS = ("media_type", "mime_type", "mimeType", "mediaType", "format", "type")
_FAMILIES = {
    "image": re.compile(r"image|png$|jpe?g$|gif$|webp$"),
    "audio": re.compile(r"audio|input_audio|wav$|mp3$|flac$|opus$|ogg$|pcm|aac$"),
    "video": re.compile(r"video|mp4$|webm$"),
    "file": re.compile(r"application|base64$|blob$|pdf$"),
}
# Base64 this long under a payload field is a file even when nothing beside it says so.
_UNLABELLED_LENGTH = 4096


def data_url_marker(text: str) -> str | None:
    match = _DATA_URL.fullmatch(text)
    return _marker(_family(match[1]) or "file") if match else None


def payload_marker(holder: Mapping[object, object], field: str, value: object) -> str | None:
    """The marker for `holder[field]`, if that is the body of a provider's media part."""
    if field not in _PAYLOAD_FIELDS or not isinstance(value, str | bytes | bytearray):
        return None
    if isinstance(value, str) and not _BASE64.fullmatch(value):
        return None
    family = next(filter(None, (_family(holder.get(name)) for name in _TYPE_FIELDS)), None)
    if family is None and len(value) < _UNLABELLED_LENGTH:
        return None
    return _marker(family or "file")


def _family(label: object) -> str | None:
    if not isinstance(label, str):
        return None
    return next((family for family, pattern in _FAMILIES.items() if pattern.match(label)), None)


def _marker(family: str) -> str:
    return f"<OMITTED:{family}>"
