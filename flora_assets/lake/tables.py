"""The tables of ingest and labeling. Each label declares its own table with `label_table`."""

import polars as pl

from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, TIMESTAMP, Columns, Table

NOT_IMPORTED = "not_imported"
"""The status of time that imported dense labels leave out."""
RETIRED = "retired"
"""The version with which a question or a rubric is completed when it leaves the settings."""
ABSTENTIONS = ("held", "unsure", "no_step")
"""The statuses of rows that were left without a value on purpose."""
NOT_FAILURES = ("ok", "no_task", NOT_IMPORTED, *ABSTENTIONS)
"""The statuses of rows that are not counted as failures."""
SOURCE_FAILURES = ("missing", "source_changed")
"""The statuses for a file that was away or changing. The next run tries again by itself."""

DATASET = {
    "dataset": (TEXT, "The dataset's name."),
    "dataset_id": (TEXT, "The dataset's id, which renaming does not change."),
}
EPISODE = {
    "episode_id": (TEXT, "`<dataset>/<key>`."),
    "recording_id": (TEXT, "The recording's id, which a move or a renumbering does not change."),
}
_DATASET_ID = {"dataset_id": DATASET["dataset_id"]}
_BATCH = {"batch_id": (TEXT, "The batch, which is also the Dagster partition.")}
_REVISION = {"revision": (TEXT, "A hash of the episode's video.")}
_REF = {"ref": (TEXT, "`main`, or `trial:<name>`.")}
_RESULT = {"result_id": (TEXT, "The id of a step's rows, by which completions point to them.")}
CHANGE = {"change_id": (TEXT, "The import or `flora lake use` that wrote it, if one did.")}
INTERVAL = {
    "start_s": (REAL, "Seconds on the episode's clock."),
    "end_s": (REAL, "The end of the interval, exclusive."),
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
    "origin": (TEXT, "What made it: `model`, `examples`, `signals`, `computed` or `import`."),
    **_STATUS,
    "raw_answer": (TEXT, "The last answer, where none could be parsed."),
    **_MODEL,
    **_VERSION,
    **_REVISION,
    **_BATCH,
    **_RESULT,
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
    "A dataset's name, source and settings. A ref's row with the highest sequence is current.",
    {
        **_DATASET_ID,
        **_REF,
        "sequence": (INTEGER, "The row's number, counted per dataset."),
        "name": DATASET["dataset"],
        "source_uri": (TEXT, "Where the dataset is read from."),
        "settings": (TEXT, "JSON: the source, and each label's model, prompt and options."),
        **CHANGE,
        "written_at": (TIMESTAMP, "When the row was written."),
    },
)
FILES = Table(
    "files",
    "What a source's file was found to hold, so that it is not opened again until it changes.",
    {
        **DATASET,
        "uri": (TEXT, "The file."),
        "stamp": (TEXT, "The file's size, and its modification time or ETag."),
        "reader": (TEXT, "The reader that inspected the file."),
        "contents": (TEXT, "JSON: what the reader found, in its own format."),
        "error": (TEXT, "Why the file cannot be read."),
    },
)
ARRIVALS = Table(
    "arrivals",
    "Where a recording appeared or moved to, or that it left. Its highest sequence is current.",
    {
        **EPISODE,
        **DATASET,
        "key": (TEXT, "The episode's name or number in its source."),
        **_REF,
        "sequence": (INTEGER, "The row's number, counted per recording and ref."),
        **_BATCH,
        "removed": (BOOLEAN, "The episode has left its source."),
        "task": (TEXT, "The instruction, if it has one."),
        "embodiment": (TEXT, "The robot, or kind of demonstrator."),
        "recorded_at": (TIMESTAMP, "The source's own `recorded_at`, if it has one."),
        "metadata": (TEXT, "JSON: whatever else the source says, such as policy or operator."),
        "tracks": (pl.List(TRACK), "Where each camera's frames are, the main camera first."),
        "error": (TEXT, "Why the source's metadata about it cannot be read."),
        "signals": (TRACK, "Where its state and action are."),
        "signals_changed_at": (TIMESTAMP, "When that file was last seen to have changed."),
        "written_at": (TIMESTAMP, "When the row was written."),
    },
)
COMPLETIONS = Table(
    "completions",
    "A pointer to a finished step's rows. For a recording, a step's highest sequence is current.",
    {
        **_REF,
        **_BATCH,
        **DATASET,
        "recordings": (pl.List(TEXT), "The recordings that it covers. Null for the whole batch."),
        "step": (
            TEXT,
            "`episodes`, `windows`, `skills`, `clips`, a label, or `<label>:<variant>`. A row "
            "with the step `change` and no ref records that a change was made.",
        ),
        "sequence": (INTEGER, "The row's number, counted per batch."),
        **_RESULT,
        **_VERSION,
        **_MODEL,
        "settings": (TEXT, "JSON: the model, prompt and options behind the version."),
        "failures": (INTEGER, "Rows that `--retry-failed` would try again."),
        "source_failures": (INTEGER, "Rows that failed because a file was away or changing."),
        "held": (pl.List(TEXT), "The recordings that it left out, since the scan held them."),
        "imported": (
            pl.List(TEXT),
            "For imported rows, their recordings. For a model's, those left out as imported.",
        ),
        "signals_changed_at": (TIMESTAMP, "The latest change of signals that the step saw."),
        **CHANGE,
        "written_at": (TIMESTAMP, "When the row was written."),
    },
)
EPISODES = Table(
    "episodes",
    "A recording's video as read from its files: its content hash, clock and cameras.",
    {
        **EPISODE,
        **_REVISION,
        "duration_s": (REAL, "From the first frame to one frame period past the last."),
        "fps": (REAL, "The main camera's frame count divided by the duration."),
        "cameras": (pl.List(_CAMERA), "Each camera's role, hash and upright size."),
        "clock": (pl.Binary(), "The main camera's frame periods: zlib over int64 microseconds."),
        "last_frames_us": (pl.List(INTEGER), "The time of each camera's last frame."),
        **_STATUS,
        "sample_seed": (TEXT, "In a migrated lake, what keeps the review sample as it was drawn."),
        **_BATCH,
    },
)
WINDOWS = Table(
    "windows",
    "A planned model window, before any idle time is skipped.",
    {
        **EPISODE,
        "kind": (TEXT, "The label that planned it."),
        **INTERVAL,
        "origin_s": (REAL, "Where the window begins, which may be before the episode does."),
        "core_start_s": (REAL, "The start of the part whose answer is kept."),
        "core_end_s": (REAL, "The end of that part."),
        **_VERSION,
        **_REVISION,
        **_BATCH,
        **_RESULT,
    },
)
EMBEDDINGS = Table(
    "embeddings",
    "A video as an image encoder's vectors, for labels from examples and for `flora similar`.",
    {
        "embedded_at": (TIMESTAMP, "When it was stored."),
        **_REVISION,
        "encoder": (TEXT, "The encoder's name or folder."),
        "summary": (pl.List(pl.Float32), "One short vector for the main camera's whole video."),
        "vectors": (
            pl.Binary(),
            "An .npz file with two vectors for each camera and sampled frame.",
        ),
    },
)
MODEL_CALLS = Table(
    "model_calls",
    "A request and its answer. Labels are rebuilt from these, and the table is append-only.",
    {
        **EPISODE,
        "role": (TEXT, "`segmenter`, `captioner` or `rewarder`."),
        "kind": (TEXT, "The label, `seam` for a window that refines one, or `preflight`."),
        **INTERVAL,
        "model": _MODEL["model"],
        "attempt": (INTEGER, "The attempt's number, from 1."),
        **_STATUS,
        "raw_answer": (TEXT, "The first sample's text."),
        "samples": (TEXT, "JSON: every sample's text, reasoning and log-probabilities."),
        "prompt_tokens": (INTEGER, "The prompt's tokens, as the model counted them."),
        "completion_tokens": (
            INTEGER,
            "The generated tokens of all samples, hidden thinking included.",
        ),
        "answered_by": (TEXT, "The model that the response names, which may not be `model`."),
        "cost": (REAL, "Tokens at the configured or listed prices. Null without prices."),
        "latency_s": (REAL, "From sending to the answer, waits and resends included."),
        "request_key": (TEXT, "A hash of everything that affects the answer, except the attempt."),
        "called_at": (TIMESTAMP, "When the answer came."),
        **_REVISION,
        **_BATCH,
        **_REF,
        "lease_id": (TEXT, "Under a daily cap, the lease that paid for it."),
    },
)
SPENDING_LEASES = Table(
    "spending_leases",
    "A step's share of a day's spending cap. A lease's highest sequence is current.",
    {
        "lease_id": (TEXT, "A random id."),
        "day": (pl.Date(), "The day, in UTC."),
        "sequence": (INTEGER, "The row's number, counted per lease."),
        "amount": (REAL, "The most that it may spend in all. 0 once it is closed."),
        "refused": (REAL, "The cost of a call that the cap did not allow."),
        "written_at": (TIMESTAMP, "When the row was written."),
    },
)
SERVERS = Table(
    "servers",
    "What a server was found to take. The latest row for a URL and a model is current.",
    {
        "url": (TEXT, "The server's URLs, separated by spaces."),
        "model": (TEXT, "The model's name."),
        "profile": (TEXT, "JSON: its kind, limits, refused fields and tokens per image."),
        "written_at": (TIMESTAMP, "When the row was written."),
    },
)
PINS = Table(
    "pins",
    "A version of a table that something published has read. Vacuuming keeps its files.",
    {
        "holder": (TEXT, "What needs the version, such as a manifest."),
        "table_name": (TEXT, "The table."),
        "version": (INTEGER, "The table's Delta version."),
    },
)
KEPT_VERSIONS = Table(
    "kept_versions",
    "A pinned version that forgetting or a migration has moved to `kept_rows/<table>`.",
    {name: PINS.columns[name] for name in ("table_name", "version")},
)
FORGOTTEN = Table(
    "forgotten",
    "A hash of something that was forgotten, by which later runs recognize it.",
    {
        "kind": (TEXT, "What it is a hash of, such as `video`, `name` or `path`."),
        "hash": (TEXT, "The hash."),
        "dataset_id": (TEXT, "The dataset in which it counts. Null for the whole lake."),
    },
)


def label_table(name: str, description: str, columns: Columns) -> Table:
    """Declare a label's table: these columns, with the episode's id, status and provenance."""
    if shared := sorted({*columns} & {*EPISODE, *_DATASET_ID, *_PROVENANCE}):
        raise ValueError(f"Flora itself uses the column name {shared[0]}")
    return Table(name, description, {**EPISODE, **columns, **_PROVENANCE}, None, tuple(columns))
