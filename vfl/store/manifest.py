"""The text of `model.json`: its format and its checksum.

The checksum finds damage. It is no signature: whoever may write the file can write a checksum too.
"""

import hashlib
import json
from typing import Any

FORMAT = 2
DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError)  # what reading a damaged file raises


class LaterFormatError(Exception):
    """The text is of a format that this code does not know."""


def write_manifest(fields: dict[str, object]) -> bytes:
    plain = json.loads(json.dumps({"format": FORMAT, **fields}, allow_nan=False))
    return json.dumps({**plain, "sha256": _checksum(plain)}, indent=1, ensure_ascii=False).encode()


def read_manifest(text: bytes) -> dict[str, Any]:
    """The fields. Damage raises ValueError, or whatever a missing or mistyped key does."""
    fields: dict[str, Any] = json.loads(text)
    version, stored = fields["format"], fields.pop("sha256", None)
    is_sound = stored == _checksum({**fields, "format": FORMAT})
    if type(version) is not int or version < 1 or (is_sound and version != FORMAT):
        raise ValueError("its format number has been changed")
    if version > FORMAT:
        raise LaterFormatError(version)
    # Format 1 had neither a checksum nor a summary.
    is_format_1 = version == 1 and stored is None and "summary" not in fields["disclosure"]
    if not (is_sound or is_format_1):
        raise ValueError("its content does not match its checksum")
    del fields["format"]
    return fields


def _checksum(fields: dict[str, object]) -> str:
    """Of the values and their order, so that other line ends or indents do no harm."""
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
