"""The batches whose labeling a person has cancelled. The daemon leaves them alone."""

from flora_assets.lake.location import LakeFolder

_FOLDER = "stopped_batches"


def stopped_batches(lake: LakeFolder) -> set[str]:
    """Return the batches that are stopped."""
    return {uri.rpartition("/")[2] for uri in lake.files(_FOLDER)}


def stop(lake: LakeFolder, batch_id: str) -> None:
    """Record that a person has cancelled a batch's labeling."""
    lake.write_file(f"{_FOLDER}/{batch_id}", b"")


def resume(lake: LakeFolder, batch_id: str) -> None:
    """Let the daemon work on a batch again."""
    lake.delete_files([f"{lake.uri}/{_FOLDER}/{batch_id}"])
