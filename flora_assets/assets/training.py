"""Training sets and models. Without a config they skip, so they run only on request."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import TypeAdapter

from flora_assets.assets.reporting import text_table
from flora_assets.config.schema import RoleName, Settings
from flora_assets.progress import Progress
from flora_assets.resources.lake import LakeResource
from flora_assets.training.data import TrainingSetConfig, write_training_set
from flora_assets.training.folder import ModelCard
from flora_assets.training.run import TrainConfig, train
from flora_assets.training.samples import DatasetCard


class SetConfig(dg.Config):
    role: str = ""
    out: str = ""
    references: list[str] | None = None


class ModelConfig(dg.Config):
    data: str = ""
    out: str = ""
    grpo: bool = False
    model: str | None = None


@dg.asset(deps=["episodes", "reviews"], group_name="training", output_required=False)
def training_sets(
    config: SetConfig, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> Iterator[dg.MaterializeResult[None]]:
    """Labeling's own questions, with the right answers. Give `role` and `out` in the Launchpad."""
    if config.out:
        role: RoleName = TypeAdapter(RoleName).validate_python(config.role)
        order = TrainingSetConfig(role, Path(config.out), config.references or ())
        card = write_training_set(lake.location, settings, order, Progress())
        yield dg.MaterializeResult(metadata=describe_set(card, order.out))


@dg.asset(deps=[training_sets], group_name="training", output_required=False)
def trained_models(
    context: dg.AssetExecutionContext, config: ModelConfig, settings: dg.ResourceParam[Settings]
) -> Iterator[dg.MaterializeResult[None]]:
    """A fine-tuned labeler. Give `data` and `out` in the Launchpad."""
    if not config.out:
        return
    method = "grpo" if config.grpo else "sft"
    course = TrainConfig(method, Path(config.data), Path(config.out), config.model)
    record = train(course, settings, lambda *step: context.log.info("step %s of %s: %s", *step))
    if not record or not record.model_id:
        raise dg.Failure("No checkpoint beat the start on validation, so no model was written.")
    yield dg.MaterializeResult(metadata=describe_model(record, course.out))


def describe_set(card: DatasetCard, folder: Path) -> dict[str, Any]:
    return {"path": dg.MetadataValue.path(folder.absolute())} | card.model_dump(exclude={"specs"})


def describe_model(record: ModelCard, folder: Path) -> dict[str, Any]:
    return record.model_dump(exclude_none=True) | {
        "path": dg.MetadataValue.path(folder.absolute()),
        "scores": text_table([each.model_dump(exclude={"groups"}) for each in record.scores]),
    }
