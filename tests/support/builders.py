"""Labelers and recordings without files, for the method's pure steps."""

import io
from dataclasses import replace
from fractions import Fraction

from PIL import Image

from flora_assets.config.schema import Source
from flora_assets.inference.request import Answer, Sample
from flora_assets.labels.catalog import label_specs
from flora_assets.labels.settings import load_settings
from flora_assets.sources.discovery import list_datasets, list_episodes
from flora_assets.sources.frames import decode, read_recording
from flora_assets.video.canvas import single
from flora_assets.video.clock import Clock
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Camera, Recording
from tests.support.painted import read_mark

RUBRIC = """
name = "cup-on-tray"
[[steps]]
action = "Grasp the cup"
grading = [{label = "Not done", points = 0}, {label = "After retries", points = 0.1},
           {label = "Clean", points = 0.2}]
[[steps]]
action = "Carry it"
grading = [{label = "Not done", points = 0}, {label = "Spilt", points = 0.15},
           {label = "Clean", points = 0.3}]
[[steps]]
action = "Put it down"
grading = [{label = "Not done", points = 0}, {label = "Clean", points = 0.5}]
"""

OPENAI_WITH_SHEETS = """
[models]
api = "openai"
transport = "images"
max_frames = 64

[segments]
strategy = "sheets"
max_tokens = 8192

[captions]
max_tokens = 2048

[outcome]
max_tokens = 2048
rationale_max_tokens = 2048

[dense]
max_tokens = 4096
"""


def spec(label, **options):
    return label_specs(load_settings(flags={"preset": "qwen", label: options}))[label]


def recording(seconds, fps=20, task="Tidy the table.", roles=("main",), size=(640, 480)):
    clock = Clock.from_ticks(range(max(1, round(seconds * fps))), 1 / Fraction(fps), 1)
    cameras = tuple(Camera(f"secret_{role}", role, f"hash of {role}", *size) for role in roles)
    return Recording("secret/0", task, clock, cameras, ())


def answer(*texts):
    return Answer(tuple(Sample(text) for text in texts))


def discover(path, **settings):
    """The source's episodes by key, and its reader's notes."""
    (listing,) = list_datasets(Source(path=str(path), **settings))
    return {episode.key: episode for episode in list_episodes(listing)}, listing.notes


def probed(episode):
    recording = read_recording(episode.key, episode.task, episode.tracks)
    return replace(recording, signals=episode.signals)


def jpegs_at(recording, seconds, camera=0):
    times = tuple(round(second * 1e6) for second in seconds)
    clip = FramePlan(single(recording.cameras[camera], 40_000), times, times)
    ((_, (jpegs,)),) = decode(recording, [[clip]])
    return jpegs


def marks_at(recording, seconds, camera=0):
    return [read_mark(jpeg) for jpeg in jpegs_at(recording, seconds, camera)]


def color_at(recording, camera=0):
    """The color in the middle of a camera's first frame, as a model gets it."""
    (jpeg,) = jpegs_at(recording, [0], camera)
    picture = Image.open(io.BytesIO(jpeg))
    return picture.getpixel((picture.width // 2, picture.height // 2))
