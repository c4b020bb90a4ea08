"""Content-derived identifiers. Lakes store them, so their encoding must never change."""

import hashlib
import json


def digest(*values: object, length: int = 32) -> str:
    encoded = json.dumps(values, sort_keys=True, separators=(",", ":")).encode()
    return hashlib.sha256(encoded).hexdigest()[:length]
