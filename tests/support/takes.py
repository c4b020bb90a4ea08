"""Drawn takes of one small task, as plain videos whose true steps are known."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tests.support.painted import write_frames

TASK, FPS = "Put the block on the shelf.", 10
REACH, CARRY, LEAVE = STEPS = ("reach", "carry the block", "leave")


def take(number, *, drops=False, regrasps=False):
    """Return the pictures and the steps."""
    random = np.random.default_rng(number)
    block, home, shelf = np.array([random.uniform(30, 50), 75]), (110, 80), (95, 20)
    moves = [(REACH, block), (CARRY, shelf), (LEAVE, (20, 15))]
    if regrasps:
        moves[1:1] = [(CARRY, block + np.array([25, -25])), (REACH, block)]
    pictures, steps, hand = [], [], np.array(home, float)
    for name, goal in moves:
        frames = int(random.integers(12, 24))
        steps.append((name, len(pictures) / FPS, (len(pictures) + frames) / FPS))
        for share, place in enumerate(np.linspace(hand, goal, frames)):
            is_held = name == CARRY and not (drops and share > frames / 2)
            if name == CARRY:
                lies = place if is_held else (place[0] if share < frames / 2 + 1 else 70, 85)
            elif name == REACH:
                lies = block
            picture = Image.new("RGB", (128, 96), "tan")
            draw = ImageDraw.Draw(picture)
            draw.rectangle((80, 28, 120, 32), "brown")
            draw.regular_polygon((*lies, 9), 4, fill="blue")
            draw.circle(tuple(place), 7 if name == CARRY else 12, None, "black", 3)
            pictures.append(np.asarray(picture))
        hand = np.array(goal, float)
    return pictures, steps


def write_take(key, pictures, folder="data", task=TASK):
    write_frames(f"{folder}/{key}.mp4", pictures, FPS)
    Path(f"{folder}/{key}.txt").write_text(task)


def write_takes(numbers, **options):
    """Return each one's steps, by episode id."""
    truth = {}
    for number in numbers:
        pictures, truth[f"data/{number}"] = take(number, **options)
        write_take(number, pictures)
    return truth


def write_marks(truth, scores=None, path="marks.jsonl"):
    rows = [
        {"episode_id": id_, "caption": name, "start_s": start_s, "end_s": end_s}
        for id_, steps in truth.items()
        for name, start_s, end_s in steps
    ]
    rows += [{"episode_id": id_, "score": score} for id_, score in (scores or {}).items()]
    Path(path).write_text("\n".join(map(json.dumps, rows)))
    return path
