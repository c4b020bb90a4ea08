"""Which reviewer has which recording, so that no two are handed the same one."""

import threading
import time

_KEPT_S = 30 * 60
"""How long a recording stays with a reviewer who has not touched it."""


class Claims:
    """The recordings that each reviewer has opened lately, by revision."""

    def __init__(self) -> None:
        self.handing_out = threading.Lock()
        """Held from choosing a recording until it is claimed."""
        self._claims: dict[str, tuple[str, float]] = {}

    def claim(self, revision: str, reviewer: str) -> str | None:
        """Claim a recording. If another reviewer has it, leave it with them and return who."""
        if not (other := self.of_others(reviewer).get(revision)):
            self._claims[revision] = reviewer, time.monotonic() + _KEPT_S
        return other

    def of_others(self, reviewer: str) -> dict[str, str]:
        """Return who has each recording that this reviewer may not be handed."""
        claims, now = self._claims.copy().items(), time.monotonic()
        return {key: name for key, (name, until) in claims if name != reviewer and until > now}
