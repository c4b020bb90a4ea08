"""Printing what is forgotten, and what a tidy freed."""

from rich.filesize import decimal

from flora_assets.api.ownership import ForgetResult
from flora_assets.cli.output import show, show_table
from flora_assets.core.text import count
from flora_assets.pipeline.tidying import TidyResult


def print_forgetting(result: ForgetResult) -> None:
    """Print what goes."""
    verb = "removed" if result.is_done else "removes"
    show(f"Forgetting {result.target} {verb} these rows, and their earlier versions, for good:")
    show_table(["table", "rows"], result.rows.items())
    for title, clips in result.manifests.items():
        show(f"The manifest {title} loses {count(clips, 'clip')}.")
    if len(result.videos) > 1 or "@" in result.target:
        for video in result.videos:
            show(video)
    if result.earlier_ids:
        show(f"That includes its rows under earlier ids: {', '.join(result.earlier_ids[:20])}")
    if result.copies:
        copies = ", ".join(result.copies[:20])
        show(f"These have or had the same video, and stay with their labels and reviews: {copies}")
    show("Its source files, and anything that you have exported, are not touched.")


def print_tidy(result: TidyResult, keep_hours: int) -> None:
    """Print what was merged and freed."""
    if result.rows_dropped:
        show(f"Dropped {count(result.rows_dropped, 'row')} of superseded labels.")
    merged, deleted = count(result.files_merged, "file"), count(result.files_deleted, "file")
    show(f"Merged {merged}. Deleted {deleted}, which freed {decimal(result.bytes_freed)}.")
    if keep_hours and (result.files_merged or result.rows_dropped):
        show(f"The files replaced just now stay for {count(keep_hours, 'hour')}: see --keep-hours.")
