"""The commands that fine-tune a labeler, and record what they made in the Dagster UI."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flora_assets.api.arguments import Paths, as_list, given, one_of, require_range
from flora_assets.api.commands.base import Commands

if TYPE_CHECKING:
    from flora_assets.training.folder import ModelCard
    from flora_assets.training.samples import DatasetCard


class TrainingCommands(Commands):
    """`train_data`, `train_sft` and `train_grpo`."""

    def train_data(
        self,
        *,
        role: str,
        out: str | Path,
        references: Paths | None = None,
        source: Paths | None = None,
        rubric: Paths | None = None,
        validation: float = 0.1,
        model: str | None = None,
        preset: str | None = None,
    ) -> DatasetCard:
        """Write a training set: the questions that labeling would ask, with the right answers.

        Args:
            role: segmenter, captioner or rewarder.
            out (DIR): A new folder.
            references (FILE): Files with the right labels. By default, the lake's reviews.
            source (PATH): Read the episodes from here, and not from the lake.
            rubric (FILE): The rubrics that the references grade by.
            validation: The share of episodes to hold out.
            model (NAME): The model that will be trained, which decides the frames.
            preset: As for `label`.
        """
        from flora_assets.api.settings import choose_sources
        from flora_assets.catalog.opening import find_lake
        from flora_assets.config.schema import ROLES
        from flora_assets.training.data import TrainingSetConfig, write_training_set

        with self._working() as progress:
            require_range("--validation", validation, 0, 1)
            settings = self._model_settings(model=model, preset=preset, rubric=rubric)
            config = TrainingSetConfig(
                one_of("--role", role, ROLES),
                Path(out),
                as_list(references),
                choose_sources(settings, as_list(source)) if source else (),
                validation,
                bool(model or preset),
            )
            card = write_training_set(self.lake, settings, config, progress)
            if (lake := find_lake(self.lake)).exists():
                from flora_assets.assets.training import describe_set  # Dagster imports slowly.
                from flora_assets.definitions.runner import record_asset

                record_asset(lake, "training_sets", describe_set(card, config.out))
            return card

    def train_sft(
        self,
        *,
        data: str | Path,
        out: str | Path,
        model: str | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        judge: str | None = None,
        judge_server: str | None = None,
    ) -> ModelCard | None:
        """Fine-tune a model on a training set. Run it again to resume.

        The card has no `model_id` if no checkpoint beat the starting model. Under `accelerate`,
        only the first process gets a card.

        Args:
            data (DIR): The training set's folder.
            out (DIR): The new model's folder.
            model (NAME): The model to start from. By default, the one that the set was made for.
            epochs: Passes over the samples.
            steps: Updates, in place of epochs.
            learning_rate: At its peak.
            judge, judge_server: As for `eval`.
        """
        schedule = {"epochs": epochs, "steps": steps, "learning_rate": learning_rate}
        return self._train("sft", data, out, model, schedule, judge, judge_server)

    def train_grpo(
        self,
        *,
        data: str | Path,
        out: str | Path,
        model: str | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        judge: str | None = None,
        judge_server: str | None = None,
    ) -> ModelCard | None:
        """Improve a fine-tuned segmenter or captioner by its rewards.

        Args:
            data, out, model, epochs, steps, learning_rate, judge, judge_server: As for `train_sft`.
        """
        schedule = {"epochs": epochs, "steps": steps, "learning_rate": learning_rate}
        return self._train("grpo", data, out, model, schedule, judge, judge_server)

    def _train(
        self,
        method: str,
        data: str | Path,
        out: str | Path,
        model: str | None,
        schedule: dict[str, Any],
        judge: str | None,
        judge_server: str | None,
    ) -> ModelCard | None:
        from flora_assets.catalog.opening import find_lake
        from flora_assets.training.run import TrainConfig, train

        with self._working() as progress:
            overrides = {method: given(schedule)}
            settings = self._model_settings(judge=judge, judge_server=judge_server, **overrides)
            config = TrainConfig(method, Path(data), Path(out), model)
            lake = find_lake(self.lake)
            card = train(config, settings, partial(progress.training_step, method), self.lake)
            if card and card.model_id and lake.exists():
                from flora_assets.assets.training import describe_model  # Dagster imports slowly.
                from flora_assets.definitions.runner import record_asset

                record_asset(lake, "trained_models", describe_model(card, config.out))
            return card
