"""`flora train`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich

from flora_assets.cli.bars import Bars
from flora_assets.cli.terminal import number, say, show, show_json, show_table, stderr
from flora_assets.config.schema import Settings
from flora_assets.lake.store import Lake
from flora_assets.training.data import TrainingSetConfig, write_training_set
from flora_assets.training.run import StepCallback, TrainConfig, train

_LINES_A_RUN = 50


def run_data(location: str, settings: Settings, config: TrainingSetConfig, *, as_json: bool) -> int:
    with Bars() as bars:
        card = write_training_set(location, settings, config, bars)
    if (lake := Lake(location)).exists():
        from flora_assets.assets.training import describe_set
        from flora_assets.orchestration.runner import record_asset

        record_asset(lake, "training_sets", describe_set(card, config.out))
    if as_json:
        show_json(card.model_dump(exclude={"specs"}))
    else:
        labels = list(dict.fromkeys(spec.label for spec in card.specs))
        show_table(
            ["split", "episodes", *labels],
            [
                [s, card.episodes[s], *(own.get(k, 0) for k in labels)]
                for s, own in card.samples.items()
            ],
        )
        show(f"\nWrote {config.out}, with frames as {card.model.name} gets them.")
    for reason, count in card.left_out.items():
        say(f"Left out {count:,} {reason}.", "yellow")
    return 0


def run_train(location: str, settings: Settings, config: TrainConfig, *, as_json: bool) -> int:
    lake = Lake(location)
    with _progress(config.method) as report:
        record = train(config, settings, report)
    if record is None:
        return 0
    if as_json:
        show_json(record.model_dump())
    else:
        show_table(
            ["step", "validation loss", "reward", ""],
            [
                [
                    s.step,
                    number(s.loss),
                    number(s.reward),
                    "chosen" * (s.step == record.chosen_step),
                ]
                for s in record.scores
            ],
        )
    if not record.model_id:
        say("No checkpoint beat the start within the rules, so no model was written.", "red")
        return 3
    if lake.exists():
        from flora_assets.assets.training import describe_model
        from flora_assets.orchestration.runner import record_asset

        record_asset(lake, "trained_models", describe_model(record, config.out))
    where = f"`name` under [models.{record.role}], or --model {shlex.quote(str(config.out))}"
    say(f"Wrote the {record.role} {record.model_id}. Label with it as {where}.")
    return 0


@contextmanager
def _progress(title: str) -> Iterator[StepCallback]:
    columns = (*rich.Progress.get_default_columns(), rich.MofNCompleteColumn())
    bar = rich.Progress(
        *columns, console=stderr, disable=not stderr.is_terminal, redirect_stdout=False
    )
    task = bar.add_task(title, total=None)

    def report(step: int, steps: int, figures: dict[str, float]) -> None:
        told = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
        bar.update(task, description=f"{title}: {told}", completed=step, total=steps)
        if not stderr.is_terminal and step % max(1, steps // _LINES_A_RUN) == 0:
            say(f"{title}: step {step} of {steps}, {told}")
        if step == steps:
            say("Scoring the start and each checkpoint on the validation samples")

    with bar:
        yield report
