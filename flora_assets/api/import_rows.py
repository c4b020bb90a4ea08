"""Checking an episode's imported labels against its dataset, and giving them their stored form."""

from itertools import pairwise

from flora_assets.catalog.datasets import Dataset
from flora_assets.config.schema import Settings
from flora_assets.core.text import without_control_characters
from flora_assets.errors import UsageError
from flora_assets.evaluation.references import References, check_times, settled_score
from flora_assets.inference.request import BadAnswerError
from flora_assets.labels.answer_parsing import read_value
from flora_assets.labels.answers import Answers
from flora_assets.labels.spec import label_of
from flora_assets.lake.table import Row

_SCORES = {"failure": 1, "suboptimal": 4, "successful": 5}


def rows_by_step(
    label: str, name: str, rows: list[Row], duration_s: float, dataset: Dataset, settings: Settings
) -> References:
    """Return one label's rows to store for the episode that a file calls `name`."""
    check_times(name, duration_s, rows)
    match label:
        case "rubric":
            _name_rubrics(name, rows, dataset)
        case "answers":
            _read_answers(name, rows, _questions(dataset, settings))
        case "outcome":
            score = settled_score(rows[0], dataset.checks.success_score)
            rows[0]["score"] = score or _SCORES[rows[0]["quality_label"]]
    return _as_stored(label, name, rows, duration_s)


def _name_rubrics(name: str, rows: list[Row], dataset: Dataset) -> None:
    """Give each row the name of the dataset's rubric that it is for, if the dataset has any."""
    specs = (dataset.specs[step] for step in dataset.steps if label_of(step) == "rubric")
    steps = {spec.variant["name"]: len(spec.variant["steps"]) for spec in specs if spec.variant}
    for row in rows if steps else ():
        matches = [n for n in steps if (row["rubric"] or n).lower() == n.lower()]
        if matches[1:]:
            raise UsageError(f"The step scores of {name} need a rubric: {' or '.join(matches)}.")
        row["rubric"] = matches[0] if matches else row["rubric"]
        if (given := len(row["step_scores"])) != steps.get(row["rubric"], given):
            raise UsageError(
                f"{name} has {given} step scores, and {row['rubric']} has {steps[row['rubric']]}."
            )


def _questions(dataset: Dataset, settings: Settings) -> dict[str, Row]:
    """Return the questions about episodes, by name: those of flora.toml and of the dataset."""
    specs = (dataset.specs[step] for step in dataset.steps if label_of(step) == "answers")
    variants = [*(spec.variant for spec in specs if spec.variant), *Answers.variants(settings)]
    return {variant["name"]: variant for variant in variants}


def _read_answers(name: str, rows: list[Row], questions: dict[str, Row]) -> None:
    """Spell each row's question and value as a model's answer is stored."""
    for row in rows:
        if not (question := questions.get(row["question"].lower())) or row["segment_id"]:
            raise UsageError(
                f"{name}: {row['question']} is not a question about an episode. Only answers to "
                f"those can be imported, and [[questions]] has {', '.join(questions) or 'none'}."
            )
        try:
            row |= {"question": question["name"], "value": read_value(question, row["value"])}
        except BadAnswerError as error:
            raise UsageError(f"{name}: {row['question']} is {row['value']!r}: {error}.") from None
    if len({(row["question"], row["value"]) for row in rows}) > len({r["question"] for r in rows}):
        raise UsageError(f"{name} has two different answers to one question.")


def _as_stored(label: str, name: str, rows: list[Row], duration_s: float) -> References:
    """Return an episode's references by step, with only the columns of their label."""
    if label == "outcome":
        return {label: [{"score": rows[0]["score"], "rationale": _line(rows[0]["rationale"])}]}
    if label == "answers":
        keys = "question", "value"
        return {f"answers:{row['question']}": [{key: row[key] for key in keys}] for row in rows}
    if label == "rubric":
        if any(sum(row["step_scores"]) > 1 + 1e-6 for row in rows):
            raise UsageError(f"The step scores of {name} add up to more than 1.")
        rubrics = {row["rubric"] or "imported": row["step_scores"] for row in rows}
        return {f"rubric:{n}": [{"rubric": n, "step_scores": each}] for n, each in rubrics.items()}
    if late := [
        row for row in rows if row["end_s"] > duration_s + 1 or row["start_s"] >= duration_s
    ]:
        raise UsageError(
            f"A label of {name} runs from {late[0]['start_s']:g} to {late[0]['end_s']:g} s, and "
            f"its video lasts {duration_s:g} s. Times are seconds, not frames."
        )
    if label == "dense" and any(a["end_s"] > b["start_s"] + 1e-6 for a, b in pairwise(rows)):
        raise UsageError(f"Two qualities of {name} overlap in time.")
    spans = []
    for row in (row for i, row in enumerate(rows) if not (row.get("caption") and row in rows[:i])):
        texts = {key: text for key in ("caption", "rationale") if (text := _line(row.get(key)))}
        span = {"start_s": row["start_s"], "end_s": min(row["end_s"], duration_s)}
        spans.append(span | texts | ({"quality": row["quality"]} if label == "dense" else {}))
    return {label: spans}


def _line(text: str | None) -> str | None:
    return without_control_characters(" ".join(str(text).split())) if text else None
