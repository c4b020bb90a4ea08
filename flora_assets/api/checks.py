"""Running the quality checks, accepting their failures, and pinning a baseline."""

from dataclasses import dataclass

from flora_assets.api.postprocess import postprocess, postprocess_and_curate
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect, named_queries
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.errors import UsageError
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.postprocess import apply_curation_settings
from flora_assets.quality import holds
from flora_assets.quality.baseline import pin

_TOTALS = """
    SELECT dataset, check_name,
           count(*) FILTER (status = 'passed') AS passed,
           count(*) FILTER (status = 'failed') AS failed,
           count(*) FILTER (status = 'too_little_data') AS too_little_data
    FROM check_results SEMI JOIN episodes USING (batch_id)
    WHERE status != 'not_applicable' GROUP BY ALL ORDER BY ALL
"""


@dataclass(frozen=True)
class CheckReport:
    """The latest results of the lake's quality checks."""

    checks: list[Row]
    """How often each check passed and failed, by dataset."""
    failed_checks: list[Row]
    """Each failure, with how many episodes it holds out of manifests."""

    @property
    def ok(self) -> bool:
        """Whether nothing is held. If something is, the command exits with 3."""
        return not any(row["held"] for row in self.failed_checks)


@dataclass(frozen=True)
class Acceptance:
    """The effect of accepting failed checks."""

    accepted: int
    """Failures that were accepted."""
    released: int
    """Episodes that are no longer held."""
    held: int
    """Episodes that other failures still hold."""


@dataclass(frozen=True)
class Baseline:
    """What a dataset's drift is measured against from the next check on."""

    dataset: str
    batches: list[str]
    """The pinned batches. Empty for a rolling baseline."""


def check(lake: Lake, settings: Settings, progress: Progress) -> CheckReport:
    """Run the checks that are due under these settings."""
    postprocess_and_curate(lake, apply_curation_settings(lake, settings), settings, progress)
    views = connect(lake)
    totals, failed = (views.sql(sql).pl() for sql in (_TOTALS, named_queries()["failed_checks"]))
    return CheckReport(totals.to_dicts(), failed.to_dicts())


def accept(
    lake: Lake,
    targets: list[str],
    check: str | None,
    reason: str | None,
    settings: Settings,
    progress: Progress,
) -> Acceptance:
    """Release what failed checks hold of these datasets, batches or episodes."""
    if not targets:
        raise UsageError("Name the datasets, batches or episodes to accept.")
    before = _held_episodes(lake)
    accepted = holds.accept(lake, targets, check and check.lower(), reason)
    postprocess(lake, load_datasets(lake).values(), settings, progress)  # The UI then shows it.
    after = _held_episodes(lake)
    return Acceptance(len(accepted), before - after, after)


def baseline(lake: Lake, dataset: str, batches: list[str], *, rolling: bool) -> Baseline:
    """Pin these batches, or all so far, as a dataset's baseline; or make it roll again."""
    if dataset not in (known := load_datasets(lake)):
        raise UsageError(f"The lake has no dataset {dataset}, only {', '.join(known)}.")
    if rolling and batches:
        raise UsageError("--rolling takes no batches.")
    return Baseline(dataset, pin(lake, known[dataset], None if rolling else batches))


def _held_episodes(lake: Lake) -> int:
    return int(connect(lake).sql("SELECT count(DISTINCT episode_id) FROM holds").fetchall()[0][0])
