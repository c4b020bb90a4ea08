"""Everything that another package needs to add a label, a source format or a provider.

These names stay the same between releases. docs/extending.md has examples.
"""

from flora_assets.config.checks import CheckSettings
from flora_assets.config.section import Section as Options
from flora_assets.core.progress import Progress
from flora_assets.errors import EpisodeError
from flora_assets.inference.answer_format import AnswerFormat, closed_object, one_of
from flora_assets.inference.providers.base import Provider, ServerInfo
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.registry import PROVIDERS
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.base import Agreement, ComputedLabel, failed
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check, DriftMeasure, Suite, between, holds, unique
from flora_assets.labels.model_label import ModelLabel, PromptOptions
from flora_assets.labels.registry import LABELS
from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, Row
from flora_assets.lake.tables import INTERVAL, label_table
from flora_assets.signals.columns import Column
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.frames import read_frames
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.registry import FORMATS
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.recording import Recording, Track
from flora_assets.video.stills import Stills, steady_times

__all__ = [
    "BOOLEAN",
    "FORMATS",
    "INTEGER",
    "INTERVAL",
    "LABELS",
    "PROVIDERS",
    "REAL",
    "SECOND",
    "TEXT",
    "Agreement",
    "Answer",
    "AnswerFormat",
    "BadAnswerError",
    "BatchLabels",
    "Check",
    "CheckSettings",
    "Column",
    "ComputedLabel",
    "DriftMeasure",
    "EpisodeError",
    "Failure",
    "ModelLabel",
    "Options",
    "Progress",
    "PromptOptions",
    "Provider",
    "Question",
    "Recording",
    "Request",
    "Row",
    "ServerInfo",
    "SourceEpisode",
    "SourceFormat",
    "SourceListing",
    "Stills",
    "Suite",
    "Track",
    "between",
    "closed_object",
    "failed",
    "holds",
    "label_table",
    "micros",
    "one_of",
    "read_frames",
    "steady_times",
    "unique",
]
