"""The tables of labeling."""

from typing import TYPE_CHECKING

import polars as pl

from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, TIMESTAMP, Table

if TYPE_CHECKING:  # The settings would add a tenth to `flora sql`.
    from flora_assets.config.schema import LabelName

_EPISODE = {"episode_id": (TEXT, "`<dataset>/<key>`.")}
_DATASET = {"dataset": (TEXT, "The dataset's name.")}
_BATCH = {"batch_id": (TEXT, "The batch, which is also the Dagster partition.")}
_REVISION = {"revision": (TEXT, "A hash of the episode's video.")}
_INTERVAL = {
    "start_s": (REAL, "Seconds on the episode's clock."),
    "end_s": (REAL, "The end, excluded."),
}
_STATUS = {
    "status": (TEXT, "`ok`, or a short reason such as `parse_failed`."),
    "error": (TEXT, "The reason in words."),
}
_VERSION = {"label_version": (TEXT, "A hash of the model, prompt and settings behind the row.")}
_MODEL = {
    "model": (TEXT, "The model that answered."),
    "prompt_version": (TEXT, "A hash of the prompt template."),
}
_PROVENANCE = {
    **_STATUS,
    "raw_answer": (TEXT, "The last answer, where none could be parsed."),
    **_MODEL,
    **_VERSION,
    **_REVISION,
    **_BATCH,
}
TRACK = pl.Struct(
    dict.fromkeys(("camera", "role", "uri", "reader", "selector", "stamp"), TEXT)
    | dict.fromkeys(("start_s", "end_s", "declared_s", "fps"), REAL)
)
_CAMERA = pl.Struct(
    dict.fromkeys(("name", "role", "content"), TEXT)
    | dict.fromkeys(("width", "height", "rotation", "offset_us"), INTEGER)
    | dict.fromkeys(("black_share", "frozen_share"), REAL)
)

DATASETS = Table(
    "datasets",
    "A dataset's source and resolved settings. The row with the highest sequence holds.",
    {
        **_DATASET,
        "sequence": (INTEGER, "Counts the dataset's rows."),
        "source_uri": (TEXT, "Where it is read from."),
        "settings": (TEXT, "JSON: the source, and each label's model, prompt and options."),
        "written_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
FILES = Table(
    "files",
    "What a source's file was found to hold, so that it is not opened again until it changes.",
    {
        **_DATASET,
        "uri": (TEXT, "The file."),
        "stamp": (TEXT, "Its size, and its modification time or ETag."),
        "reader": (TEXT, "What looked into it."),
        "contents": (TEXT, "JSON, in the reader's own terms."),
        "error": (TEXT, "Why it cannot be read."),
    },
    partition=None,
)
ARRIVALS = Table(
    "arrivals",
    "An episode that appeared, changed, moved or left. Its row with the highest sequence holds.",
    {
        **_EPISODE,
        **_DATASET,
        "sequence": (INTEGER, "Counts the episode's rows."),
        **_BATCH,
        "removed": (BOOLEAN, "The episode has left its source."),
        "task": (TEXT, "The instruction, if it has one."),
        "embodiment": (TEXT, "The robot, or kind of demonstrator."),
        "recorded_at": (TIMESTAMP, "The source's own `recorded_at`, if it has one."),
        "metadata": (TEXT, "JSON: whatever else the source says, such as policy or operator."),
        "tracks": (pl.List(TRACK), "Where each camera's frames are, the main camera first."),
        "error": (TEXT, "Why the source's metadata about it cannot be read."),
        "written_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
COMPLETIONS = Table(
    "completions",
    "A finished step of a batch, written after its rows. A step's highest sequence is active.",
    {
        **_BATCH,
        **_DATASET,
        "step": (TEXT, "`episodes`, `windows`, a label, `rubric:<name>`, `skills` or `clips`."),
        "sequence": (INTEGER, "Counts the batch's rows."),
        **_VERSION,
        **_MODEL,
        "failures": (INTEGER, "Rows that `--retry-failed` would try again."),
        "settings": (TEXT, "JSON: the model, prompt and options behind the version."),
        "written_at": (TIMESTAMP, "When."),
    },
    partition=None,
)
EPISODES = Table(
    "episodes",
    "An episode's video as it really is: its content hash, clock and cameras.",
    {
        **_EPISODE,
        **_REVISION,
        "duration_s": (REAL, "From the first frame to one frame period past the last."),
        "fps": (REAL, "Frames over duration, for the main camera."),
        "cameras": (pl.List(_CAMERA), "Each camera's role, hash, upright size and health."),
        "clock": (pl.Binary(), "The main camera's frame periods: zlib over int64 microseconds."),
        **_STATUS,
        **_BATCH,
    },
)
WINDOWS = Table(
    "windows",
    "A planned model window.",
    {
        **_EPISODE,
        "kind": (TEXT, "`segments` or `dense`."),
        **_INTERVAL,
        "origin_s": (REAL, "Where the window begins, which may be before the episode does."),
        "core_start_s": (REAL, "The start of the part whose answer is kept."),
        "core_end_s": (REAL, "Its end."),
        **_VERSION,
        **_REVISION,
        **_BATCH,
    },
)
SEGMENTS = Table(
    "segments",
    "An action; actions may overlap. A failed window is a row with no interval.",
    {
        **_EPISODE,
        "segment_id": (TEXT, "Derived from the episode's revision and the interval."),
        **_INTERVAL,
        "open_start": (BOOLEAN, "No window saw it begin: start_s is where the view began."),
        "open_end": (BOOLEAN, "No window saw it end: end_s is where the view ended."),
        "unresolved_seam": (BOOLEAN, "It meets a seam where the windows disagree."),
        "unknown_start_s": (REAL, "For a failed window, the start of the time left unlabeled."),
        "unknown_end_s": (REAL, "Its end."),
        **_PROVENANCE,
    },
)
CAPTIONS = Table(
    "captions",
    "An action's instruction: the intended action, the objects and the working hand.",
    {
        **_EPISODE,
        "segment_id": (TEXT, "The action."),
        "caption": (TEXT, "One imperative line."),
        **_PROVENANCE,
    },
)
OUTCOME_REWARDS = Table(
    "outcome_rewards",
    "An episode's result.",
    {
        **_EPISODE,
        "score": (INTEGER, "1 (complete failure) to 5 (complete success)."),
        "probabilities": (pl.List(REAL), "Of scores 1 to 5. Null without log-probabilities."),
        "expected_score": (REAL, "The mean of that distribution."),
        "reward": (REAL, "(expected_score - 1) / 4. Not a calibrated probability of success."),
        "rationale": (TEXT, "The model's reason, if asked for."),
        **_PROVENANCE,
    },
)
DENSE_REWARDS = Table(
    "dense_rewards",
    "A run of equal execution quality. An episode's runs tile it.",
    {
        **_EPISODE,
        **_INTERVAL,
        "quality": (INTEGER, "1 failure, 2 suboptimal, 3 normal. Null where it is unknown."),
        "rationale": (TEXT, "Why it is not normal."),
        "progress_start": (REAL, "Progress at start_s, from 0 to 1. Null where quality is."),
        "progress_end": (REAL, "Progress at end_s; it is linear in between."),
        **_PROVENANCE,
    },
)
RUBRIC_REWARDS = Table(
    "rubric_rewards",
    "An episode under a rubric.",
    {
        **_EPISODE,
        "rubric": (TEXT, "The rubric's name."),
        "step_scores": (pl.List(REAL), "The medoid sample's points, one a step."),
        "total": (REAL, "Their sum, from 0 to 1."),
        "samples": (INTEGER, "Answers asked for."),
        "valid_samples": (INTEGER, "Answers that parsed."),
        "agreement": (REAL, "1 less the medoid's mean L1 distance to the others. Null for one."),
        **_PROVENANCE,
    },
)
MODEL_CALLS = Table(
    "model_calls",
    "A request and its answer. Labels are rebuilt from these, and the table only grows.",
    {
        **_EPISODE,
        "role": (TEXT, "`segmenter`, `captioner` or `rewarder`."),
        "kind": (TEXT, "The label, or `seam` for a window that refines one."),
        **_INTERVAL,
        "model": _MODEL["model"],
        "attempt": (INTEGER, "From 1."),
        **_STATUS,
        "raw_answer": (TEXT, "The first sample's text."),
        "samples": (TEXT, "JSON: every sample's text, reasoning and log-probabilities."),
        "prompt_tokens": (INTEGER, "As the model counted them."),
        "completion_tokens": (INTEGER, "Over all samples."),
        "cost": (REAL, "Tokens at the configured prices. Null without prices."),
        "latency_s": (REAL, "From sending to the answer, waits and resends included."),
        "request_key": (TEXT, "A hash of all that shapes the answer, but for the attempt."),
        "called_at": (TIMESTAMP, "When the answer came."),
        **_REVISION,
        **_BATCH,
    },
)
PINS = Table(
    "pins",
    "A version of a table that something published has read. Vacuuming keeps its files.",
    {
        "holder": (TEXT, "What needs it, such as a manifest."),
        "table_name": (TEXT, "The table."),
        "version": (INTEGER, "Its Delta version."),
    },
    partition=None,
)

LABEL_TABLES: dict["LabelName", Table] = {
    "segments": SEGMENTS,
    "captions": CAPTIONS,
    "outcome": OUTCOME_REWARDS,
    "dense": DENSE_REWARDS,
    "rubric": RUBRIC_REWARDS,
}
