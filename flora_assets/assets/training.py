"""Training sets and models. Without a config they do nothing, and say so."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import TypeAdapter

from flora_assets.assets.reporting import text_table
from flora_assets.config.schema import RoleName, Settings
from flora_assets.core.progress import Progress
from flora_assets.resources.lake import LakeResource, explained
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
    if not config.out:
        yield _not_requested("No training set was written. Set role and out in the Launchpad.")
        return
    role: RoleName = TypeAdapter(RoleName).validate_python(config.role)
    set_config = TrainingSetConfig(role, Path(config.out), config.references or ())
    with explained():
        card = write_training_set(lake.location, settings, set_config, Progress())
    yield dg.MaterializeResult(metadata=describe_set(card, set_config.out))


@dg.asset(deps=[training_sets], group_name="training", output_required=False)
def trained_models(
    context: dg.AssetExecutionContext,
    config: ModelConfig,
    lake: LakeResource,
    settings: dg.ResourceParam[Settings],
) -> Iterator[dg.MaterializeResult[None]]:
    """A fine-tuned labeler. Give `data` and `out` in the Launchpad."""
    if not config.out:
        yield _not_requested("No model was trained. Set data and out in the Launchpad.")
        return
    method = "grpo" if config.grpo else "sft"
    train_config = TrainConfig(method, Path(config.data), Path(config.out), config.model)
    with explained():
        report = partial(context.log.info, "step %s of %s: %s")
        card = train(train_config, settings, report, lake.location)
    if not card or not card.model_id:
        raise dg.Failure("No checkpoint beat the start on validation, so no model was written.")
    yield dg.MaterializeResult(metadata=describe_model(card, train_config.out))


def _not_requested(message: str) -> dg.MaterializeResult[None]:
    """A backfill of all assets would end as failed if nothing were materialized."""
    return dg.MaterializeResult(metadata={"message": message})


def describe_set(card: DatasetCard, folder: Path) -> dict[str, Any]:
    """Return a training set's Dagster metadata."""
    return {"path": dg.MetadataValue.path(folder.absolute())} | card.model_dump(exclude={"specs"})


def describe_model(card: ModelCard, folder: Path) -> dict[str, Any]:
    """Return a trained model's Dagster metadata."""
    return card.model_dump(exclude_none=True) | {
        "path": dg.MetadataValue.path(folder.absolute()),
        "scores": text_table([each.model_dump(exclude={"groups"}) for each in card.scores]),
    }
