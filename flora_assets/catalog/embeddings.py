"""Storing each video's embedding once, and reading them back a few at a time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime

import polars as pl

from flora_assets.core.progress import Progress
from flora_assets.errors import EpisodeError
from flora_assets.labels.examples.embedding import Embedding
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EMBEDDINGS
from flora_assets.video.recording import Recording

_BYTES_AT_ONCE, _READ_AT_ONCE = 2**24, 32


def embed_missing(
    lake: Lake, recordings: Iterable[Recording], encoder: str, progress: Progress
) -> dict[str, EpisodeError]:
    """Embed the videos that have not been. Return the error of any that failed, by revision."""
    missing = {each.revision: each for each in recordings}
    for revision in _stored(lake, missing, encoder)["revision"]:
        del missing[revision]
    if not missing:
        return {}
    from flora_assets.labels.examples.encoder import load_encoder  # It needs FFmpeg and torch.

    model, rows, errors = load_encoder(encoder), list[Row](), {}

    def save() -> None:
        lake.require_not_forgetting()
        now = datetime.now(UTC)
        lake.append(EMBEDDINGS, [row | {"encoder": encoder, "embedded_at": now} for row in rows])
        rows.clear()

    progress.begin("embeddings", len(missing))
    try:
        for revision, recording in missing.items():
            try:
                embedding = model.embed(recording)
            except EpisodeError as error:
                errors[revision] = error
            else:
                own = {"summary": embedding.summary().tolist(), "vectors": embedding.pack()}
                rows.append(own | {"revision": revision})
            progress.episode_done()
            if sum(len(row["vectors"]) for row in rows) > _BYTES_AT_ONCE:
                save()
    finally:
        save()
    return errors


def read_embeddings(
    lake: Lake, revisions: Sequence[str], encoder: str
) -> Iterator[tuple[str, Embedding]]:
    """Yield the stored embedding of each of these videos that has one."""
    for some in _stored(lake, revisions, encoder).sort("embedded_at").iter_slices(_READ_AT_ONCE):
        # The times let the other files be skipped.
        is_near = pl.col("embedded_at").is_between(some["embedded_at"][0], some["embedded_at"][-1])
        is_wanted = pl.col("revision").is_in(some["revision"].to_list())
        rows = lake.read(EMBEDDINGS, is_near, is_wanted, encoder=encoder).unique("revision")
        for revision, vectors in rows["revision", "vectors"].iter_rows():
            yield revision, Embedding.unpack(vectors)


def _stored(lake: Lake, revisions: Collection[str], encoder: str) -> pl.DataFrame:
    rows = lake.scan(EMBEDDINGS).filter(pl.col("revision").is_in(list(revisions)), encoder=encoder)
    return lake.collect(rows.select("revision", "embedded_at").unique("revision"))
