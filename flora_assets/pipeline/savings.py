"""What the cheaper ways of labeling would cost, on a plan's own episodes."""

from collections.abc import Iterator
from typing import Any

from flora_assets.config.schema import Settings
from flora_assets.inference.prices import FLEX_SHARE, has_flex_tier
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.estimate import estimate
from flora_assets.pipeline.plan import LabelOptions, LabelPlan, replan

_SAMPLE, _EXAMPLES = 12, 10
_TAUGHT = ("segments", "captions", "outcome")


def cheaper_ways(
    lake: Lake, plan: LabelPlan, settings: Settings, options: LabelOptions, steps: list[Row]
) -> Iterator[tuple[str, float]]:
    """Yield each way that applies, with the cost in place of that of these priced `steps`."""
    total, specs = sum(row["cost"] for row in steps), plan.dataset.specs

    def cost_with(label: str, **changes: Any) -> float:
        """A few episodes give the ratio of the two costs."""
        table = getattr(settings, label).model_copy(update=changes)
        other = replan(plan, settings.model_copy(update={label: table}), options)
        new, old = (sum(r["cost"] for r in estimate(lake, each, _SAMPLE)) for each in (other, plan))
        return float(total * new / old if old else total)

    flexible = sum(row["cost"] for row in steps if has_flex_tier(specs[row["step"]].model))
    yield 'The flex tier: service_tier = "flex" under [models]', total - flexible * (1 - FLEX_SHARE)
    costs = {row["step"]: row["cost"] for row in steps}
    if costs.get("segments") and plan.dataset.robot and plan.dataset.robot.grippers:
        way = 'Actions from grips, with their captions: strategy = "grips" under [segments]'
        yield way, cost_with("segments", strategy="grips")
    if costs.get("captions"):
        captions: Any = settings.captions  # type: ignore[attr-defined]
        halves = {key: getattr(captions, key) // 2 for key in ("pixels", "mosaic_pixels")}
        way = "Smaller caption frames: half of pixels and mosaic_pixels under [captions]"
        yield way, cost_with("captions", **halves)
    tasks = len({episode.task for episode in plan.changes.episodes.values()})
    taught = (row for row in steps if row["step"] in _TAUGHT and row["episodes"])
    saved = sum(row["cost"] * max(0, 1 - _EXAMPLES * tasks / row["episodes"]) for row in taught)
    yield (
        f"Labels from examples: a pilot of {_EXAMPLES} a task, then --pilot-examples",
        total - saved,
    )
