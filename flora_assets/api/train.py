"""Writing training sets and training models, and recording both in the Dagster UI."""

from functools import partial

from flora_assets.catalog.opening import find_lake
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.training import run
from flora_assets.training.data import TrainingSetConfig, write_training_set
from flora_assets.training.folder import ModelCard
from flora_assets.training.samples import DatasetCard


def train_data(
    location: str, settings: Settings, config: TrainingSetConfig, progress: Progress
) -> DatasetCard:
    """Write a training set."""
    card = write_training_set(location, settings, config, progress)
    if (lake := find_lake(location)).exists():
        from flora_assets.assets.training import describe_set  # Dagster imports slowly.
        from flora_assets.definitions.runner import record_asset

        record_asset(lake, "training_sets", describe_set(card, config.out))
    return card


def train(
    location: str, settings: Settings, config: run.TrainConfig, progress: Progress
) -> ModelCard | None:
    """Train a model. Returns None in all but the first of accelerate's processes."""
    lake = find_lake(location)
    card = run.train(config, settings, partial(progress.training_step, config.method), location)
    if card and card.model_id and lake.exists():
        from flora_assets.assets.training import describe_model  # Dagster imports slowly.
        from flora_assets.definitions.runner import record_asset

        record_asset(lake, "trained_models", describe_model(card, config.out))
    return card
