"""Finding the episodes whose labels can serve as examples for a dataset's tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode

from flora_assets.catalog.datasets import Dataset, load_datasets
from flora_assets.catalog.views import connect
from flora_assets.config.examples import Steps, plain, steps_of
from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.labels.examples.steps import Step
from flora_assets.labels.examples.teacher import Example
from flora_assets.lake.import_tables import IMPORTED_LABELS
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

Task = tuple[str | None, str | None]
"""An instruction and a robot. Without an instruction, only the dataset's own examples count."""
UNNAMED = "\0"
"""The start of the name of a step that the examples do not caption."""

_SQL = Path(__file__).parent.parent / "sql" / "examples.sql"
_MOST_WITH_STEPS, _MOST_OF_EACH_OUTCOME = 20, 15


def find_examples(
    lake: Lake,
    name: str,
    steps: Steps,
    *,
    from_pilots: bool,
    new_tasks: Iterable[str | None] = (),
) -> dict[Task, list[Example]]:
    """Return the examples of each task of the named dataset, from anywhere in the lake."""
    found = _marked(lake, name, from_pilots=from_pilots, new_tasks=new_tasks)
    named = {task: _named_alike(own, steps_of(steps, task[0])) for task, own in found.items()}
    return {task: chosen for task, own in named.items() if (chosen := _few(own))}


def unlisted_captions(lake: Lake, name: str, steps: Steps) -> dict[str, str]:
    """Return, by marked episode, one of its captions that is not among the source's steps."""
    if not steps:
        return {}
    return {
        each.episode_id: step.name
        for (task, _), own in _marked(lake, name, from_pilots=False).items()
        if (listed := set(map(plain, steps_of(steps, task))))
        for each in own
        for step in each.steps
        if plain(step.name) not in listed
    }


def _marked(
    lake: Lake, name: str, *, from_pilots: bool, new_tasks: Iterable[str | None] = ()
) -> dict[Task, list[Example]]:
    lake = lake.trial(None)
    if not (datasets := load_datasets(lake)):
        return {}
    piloted = [id_ for each in datasets.values() if from_pilots for id_ in _piloted(each)]
    reviews, imports = lake.read(REVIEWS), lake.scan(IMPORTED_LABELS).select("label").head(1)
    if not (piloted or reviews.height or lake.collect(imports).height):
        return {}
    values = {"dataset": name, "tasks": sorted(filter(None, set(new_tasks))), "piloted": piloted}
    corrections, found = by_revision(reviews), defaultdict(list)
    for row in connect(lake).sql(_SQL.read_text(), params=values).pl().iter_rows(named=True):
        success_score = datasets[row["dataset"]].checks.success_score
        example = _example(row, corrections.get(row["revision"], Corrections()), success_score)
        found[row["task"], row["embodiment"]].append(example)
    return found


def _piloted(dataset: Dataset) -> list[str]:
    """Return the recordings and the batches of the pilots that a real model labeled."""
    return [
        id_
        for pilot in dataset.pilots
        if any(spec.is_by_real_model for spec in pilot.specs.values())
        for id_ in (*pilot.recordings, *pilot.batches)
    ]


def _example(row: Row, corrections: Corrections, success_score: int) -> Example:
    said = row["actions"] or []
    # Otherwise some actions may be missing, or be a model's.
    is_whole = corrections.is_complete or (said and not corrections.differs_from(said))
    actions = corrections.actions(said) if is_whole else []
    steps = tuple(Step(each["caption"] or "", each["start_s"], each["end_s"]) for each in actions)
    score = corrections.outcome([row])[0]["score"]
    is_success = None if score is None else score >= success_score
    return Example(row["episode_id"], row["revision"], steps, score, is_success)


def _named_alike(examples: list[Example], listed: Sequence[str]) -> list[Example]:
    """Give one step one name in all examples, and drop the steps of any where that cannot be."""
    names = [step.name for each in examples for step in each.steps]
    if not listed and names and not any(names):  # Steps without captions go by their order.
        usual = mode(len(each.steps) for each in examples if each.steps)
        numbered = (
            tuple(Step(f"{UNNAMED}{n}", *step[1:]) for n, step in enumerate(each.steps))
            for each in examples
        )
        pairs = zip(examples, numbered, strict=True)
        return [replace(each, steps=own if len(own) == usual else ()) for each, own in pairs]
    commonest_last = reversed(listed or [name for name, _ in Counter(names).most_common()])
    spelling = {plain(name): name for name in commonest_last if name}

    def respelled(steps: tuple[Step, ...]) -> tuple[Step, ...]:
        if not all(plain(step.name) in spelling for step in steps):
            return ()
        return tuple(Step(spelling[plain(step.name)], *step[1:]) for step in steps)

    return [replace(each, steps=respelled(each.steps)) for each in examples]


def _few(examples: list[Example]) -> list[Example]:
    """Keep the first: the dataset's own, and of those the reviewed. More would only be slow."""
    chosen, counts = [], Counter[bool | str | None]()
    for each in examples:
        counts.update([each.is_success, *(["steps"] if each.steps else [])])
        if counts["steps"] > _MOST_WITH_STEPS:
            each = replace(each, steps=())
        if counts[each.is_success] > _MOST_OF_EACH_OUTCOME:
            each = replace(each, score=None, is_success=None)
        chosen += [each] if each.steps or each.score else []
    return chosen
