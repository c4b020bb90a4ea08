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
    """The Launchpad config of `training_sets`."""

    role: str = ""
    out: str = ""
    references: list[str] | None = None


class ModelConfig(dg.Config):
    """The Launchpad config of `trained_models`."""

    data: str = ""
    out: str = ""
    grpo: bool = False
    model: str | None = None


@dg.asset(deps=["episodes", "reviews"], group_name="training", output_required=False)
def training_sets(
    config: SetConfig, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> Iterator[dg.MaterializeResult[None]]:
    """Labeling prompts with their correct answers. Set `role` and `out` in the Launchpad."""
    if config.out:
        role: RoleName = TypeAdapter(RoleName).validate_python(config.role)
        set_config = TrainingSetConfig(role, Path(config.out), config.references or ())
        card = write_training_set(lake.location, settings, set_config, Progress())
        yield dg.MaterializeResult(metadata=describe_set(card, set_config.out))


@dg.asset(deps=[training_sets], group_name="training", output_required=False)
def trained_models(
    context: dg.AssetExecutionContext, config: ModelConfig, settings: dg.ResourceParam[Settings]
) -> Iterator[dg.MaterializeResult[None]]:
    """A fine-tuned labeler. Give `data` and `out` in the Launchpad."""
    if not config.out:
        return
    method = "grpo" if config.grpo else "sft"
    train_config = TrainConfig(method, Path(config.data), Path(config.out), config.model)
    card = train(train_config, settings, lambda *step: context.log.info("step %s of %s: %s", *step))
    if not card or not card.model_id:
        raise dg.Failure("No checkpoint beat the start on validation, so no model was written.")
    yield dg.MaterializeResult(metadata=describe_model(card, train_config.out))


def describe_set(card: DatasetCard, folder: Path) -> dict[str, Any]:
    """Return a training set's Dagster metadata."""
    return {"path": dg.MetadataValue.path(folder.absolute())} | card.model_dump(exclude={"specs"})


def describe_model(card: ModelCard, folder: Path) -> dict[str, Any]:
    """Return a trained model's Dagster metadata."""
    return card.model_dump(exclude_none=True) | {
        "path": dg.MetadataValue.path(folder.absolute()),
        "scores": text_table([each.model_dump(exclude={"groups"}) for each in card.scores]),
    }
