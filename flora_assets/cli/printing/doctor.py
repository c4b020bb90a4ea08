"""Printing the checks of the model servers."""

from itertools import groupby

from flora_assets.api.doctor import DoctorReport
from flora_assets.cli.output import show, show_json, show_notices
from flora_assets.core.console import say

_STYLES = {"ok": "green", "failed": "red", "unknown": "yellow"}


def print_doctor_report(report: DoctorReport, *, as_json: bool) -> None:
    """Print a line for each check, under its model."""
    statuses = {row["status"] for row in report.checks}
    if as_json:
        show_json({"ok": "failed" not in statuses, "checks": report.checks})
    else:
        for (model, roles), group in groupby(
            report.checks, lambda row: (row["model"], row["roles"])
        ):
            show(f"{model}, as the {', '.join(roles)}", "bold")
            rows = list(group)
            has_several_urls = len({row["url"] for row in rows}) > 1
            for row in rows:
                where = f" at {row['url']}" if has_several_urls else ""
                line = f"  {row['status']:8}{row['check']}{where}: {row['detail']}"
                show(line, _STYLES[row["status"]])
    if "unknown" in statuses:
        say("Warning: the checks marked unknown could not be made. They stop no run.", "yellow")
    show_notices(report.notices)
