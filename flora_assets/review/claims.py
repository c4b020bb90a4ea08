"""Which reviewer has which recording, so that no two are handed the same one."""

import json
import threading
import time
from contextlib import suppress

from flora_assets.errors import FloraError
from flora_assets.lake.store import Lake

_FILE = "review_claims.json"
_KEPT_S = 30 * 60
"""How long a recording stays with a reviewer who has not touched it."""


class Claims:
    """The recordings that each reviewer has opened lately, by revision. They outlast a restart."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self.handing_out = threading.Lock()
        """Held from choosing a recording until it is claimed."""
        self._claims: dict[str, tuple[str, float]] = json.loads(lake.read_file(_FILE) or "{}")

    def claim(self, revision: str, reviewer: str) -> str | None:
        """Claim a recording. If another reviewer has it, leave it with them and return who."""
        other, now = self.of_others(reviewer).get(revision), time.time()
        name, until = self._claims.get(revision, (None, 0))
        if not other and (name != reviewer or until < now + _KEPT_S - 60):
            self._claims[revision] = reviewer, now + _KEPT_S
            live = {key: claim for key, claim in self._claims.copy().items() if claim[1] > now}
            with suppress(FloraError):  # A lake that is read-only can still be looked at.
                self._lake.write_file(_FILE, json.dumps(live).encode())
        return other

    def of_others(self, reviewer: str) -> dict[str, str]:
        """Return who has each recording that this reviewer may not be handed."""
        claims, now = self._claims.copy().items(), time.time()
        return {key: name for key, (name, until) in claims if name != reviewer and until > now}
