"""The job that accepts failed checks from the Dagster UI."""

import json
from urllib.parse import quote, urlencode

import dagster as dg

from flora_assets.catalog.opening import open_lake
from flora_assets.core.text import count
from flora_assets.errors import UsageError
from flora_assets.quality import holds
from flora_assets.resources.flora import FloraResource
from flora_assets.resources.namespace import ACCEPT_JOB, Namespace


class AcceptConfig(dg.Config):
    """The Launchpad config of `accept_failures`."""

    targets: list[str]
    """Datasets, batches or episodes."""
    check: str | None = None
    reason: str
    accepted_by: str


def accept(context: dg.OpExecutionContext, flora: FloraResource) -> None:
    """Release what a failed check holds out of manifests, as `flora accept` does."""
    config = AcceptConfig(**context.op_config)
    if not (config.reason.strip() and config.accepted_by.strip()):
        raise UsageError("Fill in reason and accepted_by, your name, and launch it again.")
    lake = open_lake(flora.location, to_write=True)
    accepted = holds.accept(lake, config.targets, config.check, config.reason, config.accepted_by)
    context.log.info(f"Recorded {count(len(accepted), 'acceptance')}.")


def accept_link(names: Namespace, batch_id: str, check: str) -> str:
    """Return a Markdown link to the job's Launchpad, filled in for one check of one batch."""
    values = {"targets": [batch_id], "check": check, "reason": "", "accepted_by": ""}
    lines = "".join(f"      {key}: {json.dumps(value)}\n" for key, value in values.items())
    config = f"ops:\n  {names.name(accept.__name__)}:\n    config:\n{lines}"
    query = urlencode({"config": config}, quote_via=quote)
    return f"[Accept it](/guess/{names.name(ACCEPT_JOB)}/playground/setup?{query})"
