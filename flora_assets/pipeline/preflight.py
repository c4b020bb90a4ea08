"""Getting plans ready to run: their servers are examined, and their requests made to fit."""

from collections.abc import Sequence

from flora_assets.config.schema import Settings
from flora_assets.inference.context import RunContext
from flora_assets.lake.store import Lake
from flora_assets.pipeline.estimate import called_models
from flora_assets.pipeline.plan import LabelOptions, LabelPlan, replan
from flora_assets.pipeline.servers import (
    given_models,
    is_unexamined,
    prepare_servers,
    server_problem,
)


def ready_plans(
    lake: Lake,
    plans: Sequence[LabelPlan],
    settings: Settings,
    options: LabelOptions,
    run: RunContext,
) -> list[LabelPlan]:
    """Examine any new server that the plans will call, and return the plans that suit it."""
    is_changed = False
    for plan in plans:
        models = given_models(settings, plan.models)
        if any(is_unexamined(lake, model) or server_problem(lake, model) for model in models):
            called = given_models(settings, called_models(lake, plan))
            is_changed |= prepare_servers(lake, [model for model in models if model in called], run)
    return [replan(plan, settings, options) if is_changed else plan for plan in plans]
