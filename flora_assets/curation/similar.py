"""Finding the episodes or the clips that look most like one, by their embeddings."""

import numpy as np
import polars as pl

from flora_assets.catalog.embeddings import read_embeddings
from flora_assets.catalog.names import Names
from flora_assets.labels.examples.embedding import Embedding, Vectors
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, EMBEDDINGS, EPISODES
from flora_assets.video.clock import SECOND

_SEARCHED_FOR_CLIPS = 200
"""A stretch is looked for in this many episodes, those that look most like it as a whole."""


def encoder_of(lake: Lake, revision: str) -> str | None:
    """Return the encoder that last embedded a video, if any has."""
    rows = lake.scan(EMBEDDINGS).filter(revision=revision).select("encoder", "embedded_at")
    return next(iter(lake.collect(rows.sort("embedded_at", descending=True))["encoder"]), None)


def similar_episodes(lake: Lake, revision: str, encoder: str, top: int) -> list[Row]:
    """Return the nearest episodes with another video: their ids, tasks, revisions and distances."""
    own = lake.scan(EMBEDDINGS).filter(revision=revision, encoder=encoder).select("summary")
    return _nearest(lake, lake.collect(own)["summary"][0].to_numpy(), revision, encoder, top)


def similar_stretches(
    lake: Lake, revision: str, encoder: str, top: int, start_s: float, end_s: float
) -> list[Row]:
    """Return the nearest stretches of this length, one for each episode with another video."""
    ((_, embedding),) = read_embeddings(lake, [revision], encoder)
    summary, wanted = (
        embedding.summary(start_s, end_s),
        embedding.stretches([start_s], end_s - start_s),
    )
    episodes = _nearest(lake, summary, revision, encoder, max(top, _SEARCHED_FOR_CLIPS))
    found = read_embeddings(lake, [row["revision"] for row in episodes], encoder)
    best = {other: _best_stretch(own, wanted, end_s - start_s) for other, own in found}
    rows = (row | best[row["revision"]] for row in episodes)
    return sorted(rows, key=lambda row: row["distance"])[:top]


def _best_stretch(embedding: Embedding, wanted: Vectors, length_s: float) -> Row:
    last_s = embedding.times[-1] / SECOND
    starts_s = np.arange(0, max(0, last_s - length_s) + 1e-6, max(0.25, length_s / 16))
    distances = np.linalg.norm(embedding.stretches(starts_s.tolist(), length_s) - wanted, axis=1)
    start_s = float(starts_s[distances.argmin()])
    span = {"start_s": round(start_s, 3), "end_s": round(min(start_s + length_s, last_s), 3)}
    return span | {"distance": round(float(distances.min()), 4)}


def _nearest(lake: Lake, summary: Vectors, revision: str, encoder: str, top: int) -> list[Row]:
    from scipy.spatial.distance import cdist

    others = lake.scan(EMBEDDINGS).filter(pl.col("revision") != revision, encoder=encoder)
    stored = lake.collect(others.select("revision", pl.col("summary").list.to_array(len(summary))))
    distances = cdist([summary], stored["summary"].to_numpy())[0] if stored.height else []
    ranked = stored.select("revision", distance=pl.Series(distances, dtype=pl.Float64).round(4))
    ranked, count = ranked.sort("distance", "revision"), 2 * top
    # Some videos have left their source since they were embedded.
    while (found := _present(lake, ranked.head(count))).height < top and count < ranked.height:
        count *= 10
    return found.sort("distance", "episode_id").head(top).to_dicts()


def _present(lake: Lake, videos: pl.DataFrame) -> pl.DataFrame:
    read = lake.scan(EPISODES).filter(pl.col("revision").is_in(videos["revision"].to_list()))
    ids = lake.collect(read.select("recording_id", "revision"))
    is_wanted = pl.col("recording_id").is_in(ids["recording_id"].to_list())
    columns = "recording_id", "dataset_id", "key", "task", "removed", "sequence", "written_at"
    arrivals = lake.scan(ARRIVALS).filter(is_wanted, ref=lake.ref).select(columns)
    named = Names.load(lake).joined(latest(arrivals, "recording_id").filter(removed=False))
    found = (
        lake.collect(named).join(ids, "recording_id").join(videos.unique("revision"), "revision")
    )
    return found.select("episode_id", "task", "revision", "distance")
