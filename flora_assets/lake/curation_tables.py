"""The tables of curation."""

import polars as pl

from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, TIMESTAMP, Table
from flora_assets.lake.tables import DATASET, EPISODE, INTERVAL, TRACK

DERIVED_STEPS = ("skills", "clips")
"""Steps that only rearrange a batch's labels."""
WHOLE_EPISODE = "whole_episode"
"""The status of the one row that stands for an episode without actions."""

_ACTION = {**EPISODE, "segment_id": (TEXT, "The action's id.")}
_SKILL = {
    "skill": (TEXT, "The taxonomy's name for the caption's verb, or `unmapped`."),
    "object": (TEXT, "The noun that the verb acts on."),
    "hand": (TEXT, "`left`, `right` or `both`. Null where the caption does not say."),
}
_DERIVED = {
    "labels_sequence": (
        INTEGER,
        "The `sequence` of the batch's latest label completion when written.",
    ),
    "batch_id": (TEXT, "The batch, which is also the Dagster partition."),
}
_CAPTION = {"caption": (TEXT, "One imperative line.")}

SKILLS = Table(
    "skills",
    "A caption as a canonical skill, object and hand.",
    {
        **_ACTION,
        **_CAPTION,
        "verb": (TEXT, "The verb as written in the caption."),
        **_SKILL,
        **_DERIVED,
    },
)
FAILURE_MODES = Table(
    "failure_modes",
    "A way in which an episode went wrong: a rationale, sorted by the taxonomy.",
    {
        **EPISODE,
        "start_s": (REAL, "Null if it comes from the rationale of a failed outcome."),
        "end_s": INTERVAL["end_s"],
        "quality": (INTEGER, "1 failure or 2 suboptimal."),
        "rationale": (TEXT, "The reason as it was given."),
        "mode": (TEXT, "Such as `drop` or `slip`, or `unmapped`. A rationale may have several."),
        **_DERIVED,
    },
)
NEAR_DUPLICATES = Table(
    "near_duplicates",
    "Two recordings that show the same footage. The first is in the batch that found the pair.",
    {
        "revision": (TEXT, "A hash of one episode's video."),
        "other_revision": (TEXT, "That of the other."),
        "difference": (REAL, "The mean difference of their fingerprints, in gray levels."),
        "batch_id": _DERIVED["batch_id"],
    },
)
SKILL_COVERAGE = Table(
    "skill_coverage",
    "The captioned clips of one skill, embodiment and quality, as of the last refresh.",
    {
        "skill": _SKILL["skill"],
        "embodiment": (TEXT, "The robot, or kind of demonstrator."),
        "quality": (TEXT, "Each clip's worst: `normal`, `suboptimal`, `failure` or `unknown`."),
        "clips": (INTEGER, "The number of clips."),
        "hours": (REAL, "The total length of the clips."),
        "held_hours": (REAL, "The part of `hours` that has not passed its checks."),
    },
)
MIXTURES = Table(
    "mixtures",
    "A version of a manifest: how it was made. It is written after its rows.",
    {
        "manifest": (TEXT, "The recipe's name."),
        "version": (INTEGER, "The version number, counted per manifest name."),
        "manifest_id": (TEXT, "A hash of the manifest's recipe and rows."),
        "recipe": (TEXT, "JSON: the recipe."),
        "table_versions": (TEXT, "JSON: the Delta version of each table, which is pinned."),
        "funnel": (TEXT, "JSON: the clips and hours that each condition removed."),
        "shares": (TEXT, "JSON: each skill's and cell's share of the hours, before and after."),
        "clips": (INTEGER, "The number of clips in the manifest."),
        "hours": (REAL, "The total length of the clips, unweighted."),
        "created_at": (TIMESTAMP, "When it was published."),
        "rewards_checksum": (TEXT, "A hash of its clips' cells, outcomes and qualities."),
        "unseen_batches": (pl.List(TEXT), "Batches that were not finished, and so are not in it."),
        "forgotten_clips": (INTEGER, "The clips that `flora lake forget` has taken out since."),
    },
)
TRAINING_MANIFESTS = Table(
    "training_manifests",
    "A clip chosen for training.",
    {
        **_ACTION,
        **INTERVAL,
        **_CAPTION,
        **_SKILL,
        "weight": (REAL, "How often to show it in an epoch."),
        "split": (TEXT, "`train` or `validation`."),
        **DATASET,
        "key": (TEXT, "The episode's name or number in its source, when the manifest was made."),
        "embodiment": (TEXT, "The robot, or kind of demonstrator."),
        "task": (TEXT, "The episode's instruction."),
        "source_uri": (TEXT, "The main camera's file."),
        "source_start_s": (
            REAL,
            "Where the clip begins in that file, which may hold many episodes.",
        ),
        "source_end_s": (REAL, "Where the clip ends in that file."),
        "tracks": (pl.List(TRACK), "Where each camera's frames are."),
        "revision": (TEXT, "A hash of the episode's video."),
        "manifest_id": (TEXT, "A hash of the manifest's recipe and rows."),
        "cell": (TEXT, "Its values of the recipe's `balance` columns."),
        "score": (INTEGER, "The episode's outcome, from 1 to 5."),
        "reward": (REAL, "The episode's outcome, from 0 to 1."),
        "worst_quality": (INTEGER, "1 failure, 2 suboptimal, 3 normal."),
        "normal_share": (REAL, "The share of its time whose quality is normal."),
    },
    partition="manifest_id",
)

CLIP_ACTION = {**_ACTION, **INTERVAL, **_CAPTION, **_SKILL}
"""The first columns of `clips`. Those of the labels follow, and then `CLIP_FLAGS`."""
CLIP_FLAGS = {
    "is_uncertain": (BOOLEAN, "An end is open, or it meets an unresolved seam."),
    "is_reviewed": (BOOLEAN, "A person has accepted or corrected its interval and caption."),
    "by_tiny_model": (
        BOOLEAN,
        "A label came from the tiny model, which only tests the installation.",
    ),
    "status": (TEXT, "The caption's status, `no_caption`, or in `candidates` `whole_episode`."),
    "origin": (TEXT, "What cut the action: `model`, `examples`, `signals`, `import` or `review`."),
    "caption_origin": (TEXT, "The same, for its caption."),
    "outcome_origin": (TEXT, "The same, for its episode's outcome."),
    "quality_origin": (TEXT, "The same, for its quality. `review` if any of it was reviewed."),
    "rationales": (pl.List(TEXT), "The reasons given for its poor quality, in order of time."),
    "failure_modes": (pl.List(TEXT), "The taxonomy's names for those reasons."),
    **_DERIVED,
}
