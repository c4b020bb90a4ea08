"""The checks that every batch gets."""

from dataclasses import dataclass, field
from typing import Literal

from flora_assets.config.checks import CheckName
from flora_assets.config.schema import LABELS, LabelName
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EPISODES, LABEL_TABLES


@dataclass(frozen=True)
class Check:
    name: CheckName
    reads: tuple[LabelName, ...]
    """It is on the first one's table, or with none on `episodes`."""
    description: str

    @property
    def asset(self) -> str:
        return (LABEL_TABLES[self.reads[0]] if self.reads else EPISODES).name


@dataclass(frozen=True)
class CheckResult:
    status: Literal["passed", "failed", "too_little_data", "not_applicable"]
    message: str
    episode_ids: list[str] | None = None
    """Those at fault. None where the batch is."""
    details: list[Row] = field(default_factory=list)


CHECKS = (
    Check("invariants", (), "Every episode has been read, once, and has a length."),
    Check("main_camera", (), "The main camera is neither black nor frozen."),
    Check("other_cameras", (), "The other cameras are neither black nor frozen."),
    *(Check("parse_failures", (label,), "Few answers failed.") for label in LABELS),
    *(Check("invariants", (label,), "Rows are there, once, and in range.") for label in LABELS),
    Check("over_segmentation", ("segments",), "Actions are neither too many nor too brief."),
    Check("repeated_captions", ("captions",), "An episode's captions differ."),
    Check("degenerate_captions", ("captions",), "A caption is a sentence, and no loop or echo."),
    Check("outcome_against_dense", ("outcome", "dense"), "No success ends in failure."),
    Check("drift", ("segments",), "Actions last about as long as in the baseline."),
    Check("drift", ("captions",), "Captions use about the baseline's verbs."),
    Check("drift", ("outcome",), "Scores are spread about as in the baseline."),
    Check("drift", ("dense",), "Time is split among qualities about as in the baseline."),
)
