"""Content-derived identifiers. Lakes store them, so their encoding must never change."""

import hashlib
import json


def digest(*values: object, length: int = 32) -> str:
    """Return the first `length` hex digits of the SHA-256 hash of the values as JSON."""
    encoded = json.dumps(values, sort_keys=True, separators=(",", ":")).encode()
    return hashlib.sha256(encoded).hexdigest()[:length]
