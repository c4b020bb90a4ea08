"""The job that accepts failed checks from the Dagster UI."""

import json
from urllib.parse import quote, urlencode

import dagster as dg

from flora_assets.catalog.opening import open_lake
from flora_assets.errors import UsageError
from flora_assets.quality import holds
from flora_assets.resources.lake import LakeResource, explained


class AcceptConfig(dg.Config):
    """The Launchpad config of `accept_failures`."""

    targets: list[str]
    """Datasets, batches or episodes."""
    check: str | None = None
    reason: str
    accepted_by: str


@dg.op
def accept(context: dg.OpExecutionContext, config: AcceptConfig, lake: LakeResource) -> None:
    """Release what failed checks hold. The daemon then refreshes the checks and the manifests."""
    with explained():
        if not (config.reason.strip() and config.accepted_by.strip()):
            raise UsageError("Fill in reason and accepted_by, your name, and launch it again.")
        tables = open_lake(lake.location, to_write=True)
        accepted = holds.accept(
            tables, config.targets, config.check, config.reason, config.accepted_by
        )
    context.add_output_metadata({"accepted": len(accepted)})


@dg.job(
    description="Release what a failed check holds out of manifests, as `flora accept` does.",
    executor_def=dg.in_process_executor,
)
def accept_failures() -> None:
    """Accept the failures that the config names."""
    accept()


def accept_link(batch_id: str, check: str) -> dg.MetadataValue[str | None]:
    """Return a link to the job's Launchpad, filled in for one check of one batch."""
    values = {"targets": [batch_id], "check": check, "reason": "", "accepted_by": ""}
    lines = "".join(f"      {key}: {json.dumps(value)}\n" for key, value in values.items())
    query = urlencode({"config": f"ops:\n  accept:\n    config:\n{lines}"}, quote_via=quote)
    return dg.MetadataValue.url(f"/guess/{accept_failures.name}/playground/setup?{query}")
