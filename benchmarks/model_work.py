"""The frames and tokens that an hour of video asks of the models, by the plans alone."""

import tomllib
from pathlib import Path

from benchmarks import footage
from benchmarks.labeling import LABELS
from benchmarks.measure import report
from flora_assets import Flora
from flora_assets.config.rubric import Rubric
from flora_assets.labels.captions import Captions
from flora_assets.labels.catalog import make_label
from tests.support.builders import RUBRIC, recording, spec

EPISODE_S, ACTION_S = 60, 4
REAL_SETS = (
    "v20-groot-picknplace", "v21-g1-bottle-subset", "v30-bridge", "v30-droid-partial",
    "v30-human-subtasks", "v30-robomind-franka", "v30-robomind-ur", "dopamine-subtasks",
    "robochallenge-prm",
)  # fmt: skip


def tokens():
    print("A video hour, as 60 s episodes at 640x480 with 4 s actions, and no seam refined:")
    for roles in (("main",), ("main", "left_wrist", "right_wrist")):
        episode = recording(EPISODE_S, 30, roles=roles)
        for label in LABELS:
            requests = [question.request for question in _labeler(label, episode).plan(episode)]
            clips = [clip for request in requests for clip in request.frame_plans]
            frames = sum(len(clip.times) for clip in clips)
            vision = sum(
                len(c.times) // 2 * c.canvas.width * c.canvas.height // 32**2 for c in clips
            )
            counts = (n * 3600 // EPISODE_S for n in (len(requests), frames, vision))
            line = "{:>6,} requests {:>8,} frames {:>11,} vision tokens".format(*counts)
            print(f"  cameras: {len(roles)}  {label:9}{line}")


def idle():
    """The segmenter's prompt tokens on the real sets, as `flora label --dry-run` counts them."""

    def counted(name, strategy, skip_idle):
        Path("idle.toml").write_text(
            f'[segments]\nstrategy = "{strategy}"\nskip_idle = {skip_idle}'
        )
        client = Flora("unwritten", config="idle.toml")
        return client.label(
            footage.DATA / name, only="segments", preset="qwen", dry_run=True
        ).prompt_tokens

    for strategy in ("windows", "sheets"):
        pairs = {n: [counted(n, strategy, s) for s in ("false", "true")] for n in REAL_SETS}
        pairs["all"] = list(map(sum, zip(*pairs.values(), strict=True)))
        for name, (whole, active) in pairs.items():
            value = f"{whole - active:,} of {whole:,}, {1 - active / whole:.0%}"
            report(f"Tokens that skip_idle saves, {strategy}: {name}", value, "")


def _labeler(label, episode):
    if label == "rubric":
        return make_label(spec(label).with_variant(Rubric(**tomllib.loads(RUBRIC)).to_variant()))
    starts = range(0, EPISODE_S, ACTION_S)
    actions = [(start, start + ACTION_S) for start in starts]
    is_caption = label == "captions"
    return (
        Captions.of_intervals(spec(label), episode.episode_id, actions)
        if is_caption
        else make_label(spec(label))
    )
