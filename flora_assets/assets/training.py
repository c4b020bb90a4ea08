"""Training sets and models. Jobs make them, so that no backfill of all assets starts training."""

from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import TypeAdapter

from flora_assets.assets.reporting import text_table
from flora_assets.config.schema import RoleName
from flora_assets.core.progress import Progress
from flora_assets.resources.flora import FloraResource
from flora_assets.training.data import TrainingSetConfig, write_training_set
from flora_assets.training.folder import ModelCard
from flora_assets.training.run import TrainConfig, train
from flora_assets.training.samples import DatasetCard

specs = [
    dg.AssetSpec(
        "training_sets",
        description="Labeling prompts with their correct answers, from `flora train data`.",
        deps=["episodes", "reviews"],
        group_name="training",
    ),
    dg.AssetSpec(
        "trained_models",
        description="Fine-tuned labelers, from `flora train`.",
        deps=["training_sets"],
        group_name="training",
    ),
]


class SetConfig(dg.Config):
    """The Launchpad config of `write_training_set`."""

    role: str
    out: str
    references: list[str] | None = None


class ModelConfig(dg.Config):
    """The Launchpad config of `train_model`."""

    data: str
    out: str
    grpo: bool = False
    model: str | None = None


def training_sets(context: dg.OpExecutionContext, flora: FloraResource) -> None:
    """Write labeling prompts with their correct answers, as `flora train data` does."""
    config = SetConfig(**context.op_config)
    role: RoleName = TypeAdapter(RoleName).validate_python(config.role)
    set_config = TrainingSetConfig(role, Path(config.out), config.references or ())
    card = write_training_set(flora.location, flora.settings(), set_config, Progress())
    metadata = describe_set(card, set_config.out)
    context.log_event(dg.AssetMaterialization(flora.names.key("training_sets"), None, metadata))


def trained_models(context: dg.OpExecutionContext, flora: FloraResource) -> None:
    """Fine-tune a labeler, as `flora train` does."""
    config = ModelConfig(**context.op_config)
    method = "grpo" if config.grpo else "sft"
    train_config = TrainConfig(method, Path(config.data), Path(config.out), config.model)
    report = partial(context.log.info, "step %s of %s: %s")
    card = train(train_config, flora.settings(), report, flora.location)
    if not card or not card.model_id:
        raise dg.Failure("No checkpoint beat the start on validation, so no model was written.")
    metadata = describe_model(card, train_config.out)
    context.log_event(dg.AssetMaterialization(flora.names.key("trained_models"), None, metadata))


def describe_set(card: DatasetCard, folder: Path) -> dict[str, Any]:
    """Return a training set's Dagster metadata."""
    return {"path": dg.MetadataValue.path(folder.absolute())} | card.model_dump(exclude={"specs"})


def describe_model(card: ModelCard, folder: Path) -> dict[str, Any]:
    """Return a trained model's Dagster metadata."""
    return card.model_dump(exclude_none=True) | {
        "path": dg.MetadataValue.path(folder.absolute()),
        "scores": text_table([each.model_dump(exclude={"groups"}) for each in card.scores]),
    }
