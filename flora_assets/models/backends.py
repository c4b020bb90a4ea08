"""Which back end answers for a model."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from flora_assets.config.schema import Model
from flora_assets.errors import require_extra
from flora_assets.models.request import Backend
from flora_assets.models.server import connect_server


def connect(model: Model, overloaded: Callable[[], None]) -> AbstractAsyncContextManager[Backend]:
    if not model.is_local:
        return connect_server(model, overloaded)
    require_extra("local", "torch", "transformers", "llguidance")
    # Spinning threads make torch many times slower once anything else wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from flora_assets.models.local import connect_local  # takes seconds

    return connect_local(model)
