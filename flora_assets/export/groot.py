"""GR00T: LeRobot v2, with `sub_tasks` in each episode's row."""

import json
from pathlib import Path

from flora_assets.core.text import count
from flora_assets.export.dataset_copy import SourceDataset
from flora_assets.export.job import ExportJob

_EPISODES = "meta/episodes.jsonl"


def write(job: ExportJob, out: Path) -> list[str]:
    """Write a copy of the dataset with `sub_tasks` added, and return notes for the user."""
    source = SourceDataset.of(job, ("v2",))
    source.copy_to(out, link=job.link, skip=lambda path: False)
    lines = (out / _EPISODES).read_text("utf-8-sig").split("\n")
    rows = [json.loads(line) for line in lines if line.strip()]
    replaced = 0
    for row in rows:
        # GR00T's loader reads the key of every episode.
        own, episode = row.setdefault("sub_tasks", []), source.episodes.get(row["episode_index"])
        if episode and episode.spans:
            length = row.get("length") or len(episode.recording.clock.times)
            row["sub_tasks"] = [
                {"start": first, "end": min(after, length), "text": caption}
                for first, after, caption in episode.spans
                if first < length
            ]
            if own and own != row["sub_tasks"]:
                row["source_sub_tasks"], replaced = own, replaced + 1
    if replaced:
        job.notices.append(
            f"Flora's sub_tasks replace the source's own in {count(replaced, 'episode')}. "
            "Those are kept as source_sub_tasks."
        )
    if without := sum(not row["sub_tasks"] for row in rows):
        job.notices.append(
            f"sub_tasks is empty in {count(without, 'episode')}, and GR00T trains a gap on an "
            "empty instruction. `flora export trainset --layout v2` leaves no gaps."
        )
    (out / _EPISODES).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    missing = [n for n in ("meta/modality.json", "meta/stats.json") if n not in source.files]
    return [f"GR00T also needs {name}, which the source lacks." for name in missing]
