"""Training sets and models. No job, sensor or schedule holds them: they run only on request."""

from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import TypeAdapter

from flora_assets.assets.reporting import text_table
from flora_assets.config.schema import RoleName, Settings
from flora_assets.pipeline.progress import Progress
from flora_assets.resources.lake import LakeResource
from flora_assets.training.data import Order, write_training_set
from flora_assets.training.folder import Record
from flora_assets.training.run import Course, train
from flora_assets.training.samples import Card


class SetConfig(dg.Config):
    role: str
    out: str
    references: list[str] | None = None


class ModelConfig(dg.Config):
    data: str
    out: str
    grpo: bool = False
    model: str | None = None


@dg.asset(deps=["episodes", "reviews"], group_name="training")
def training_sets(
    config: SetConfig, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> dg.MaterializeResult[None]:
    """Labeling's own questions, with the answers from reviews or references."""
    role: RoleName = TypeAdapter(RoleName).validate_python(config.role)
    order = Order(role, Path(config.out), config.references or ())
    card = write_training_set(lake.location, settings, order, Progress())
    return dg.MaterializeResult(metadata=describe_set(card, order.out))


@dg.asset(deps=[training_sets], group_name="training")
def trained_models(
    context: dg.AssetExecutionContext, config: ModelConfig, settings: dg.ResourceParam[Settings]
) -> dg.MaterializeResult[None]:
    """A fine-tuned labeler. Naming its folder as a role's model makes the old labels stale."""
    course = Course(
        "grpo" if config.grpo else "sft", Path(config.data), Path(config.out), config.model
    )
    record = train(
        course, settings, lambda step, of, figures: context.log.info(f"{step}/{of} {figures}")
    )
    if not record or not record.model_id:
        raise dg.Failure("No checkpoint beat the start on validation, so no model was written.")
    return dg.MaterializeResult(metadata=describe_model(record, course.out))


def describe_set(card: Card, folder: Path) -> dict[str, Any]:
    return {"path": dg.MetadataValue.path(folder.absolute())} | card.model_dump(exclude={"specs"})


def describe_model(record: Record, folder: Path) -> dict[str, Any]:
    return record.model_dump(exclude_none=True) | {
        "path": dg.MetadataValue.path(folder.absolute()),
        "scores": text_table([each.model_dump(exclude={"groups"}) for each in record.scores]),
    }
