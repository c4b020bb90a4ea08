"""The SQL that derives from the registered labels."""

import json
from collections import defaultdict
from collections.abc import Iterable

from flora_assets.labels.registry import LABELS
from flora_assets.lake.table import Table
from flora_assets.lake.tables import COMPLETIONS

LABEL_ROWS_DESCRIPTION = "A row of any label but the scan's, reduced to its status."


def current_steps_sql() -> str:
    """Define `current_steps`: `completed_steps` without the labels whose inputs ran after them.

    Per-action labels are never outdated: they keep their rows for the actions that still exist.
    """
    outdated = "".join(
        f"""
        ANTI JOIN (FROM completed_steps WHERE split_part(step, ':', 1) IN {list(label.reads)})
            AS input_{n} ON input_{n}.recording_id = own.recording_id
            AND input_{n}.sequence > own.sequence AND split_part(own.step, ':', 1) = '{name}'
        """
        for n, (name, label) in enumerate(LABELS.items())
        if label.reads and label.per != "action"
    )
    return f"CREATE TEMP VIEW current_steps AS FROM completed_steps AS own {outdated}"


def stored_view_sql(table: Table) -> str:
    """Define `stored_<table>`: all of a table's rows, with any `episode_id` joined in."""
    rows = f"FROM raw_{table.name}"
    if "recording_id" in table.columns and "key" not in table.columns.keys() - table.own_columns:
        ids = "LEFT JOIN recordings AS ids USING (recording_id)"
        rows = f"SELECT ids.episode_id, own.* {rows} AS own {ids}"
    if {"result_id", "label_version"} <= table.columns.keys() and table is not COMPLETIONS:
        # A step that was killed may have left rows that nothing points to.
        rows += " WHERE result_id IN (SELECT result_id FROM raw_completions)"
    return f"CREATE TEMP VIEW stored_{table.name} AS {rows}"


def label_views_sql(*, with_imports: bool, has_imports: bool) -> str:
    """Define a view of each label's current rows, `label_rows`, and the macro `empty_status`.

    `active_<table>` has both a model's rows and imported ones, and `current_<table>` those that
    count. The view with the table's own name adds the rows of labels that are part of it.
    """
    statements, statuses, cases = [], [], []
    for name, label in LABELS.items():
        table, variant = label.table.name, label.variant_column
        keys = ", ".join(filter(None, ["episode_id", variant]))
        counts = "true" if with_imports else "origin != 'import'"
        if with_imports and has_imports:
            imported = f"SELECT ({keys}) FROM active_{table} WHERE origin = 'import'"
            counts = f"origin = 'import' OR ({keys}) NOT IN ({imported})"
        actions = "SEMI JOIN current_segments USING (episode_id, segment_id)"
        statements += [
            f"""
            CREATE TEMP VIEW active_{table} AS
            SELECT steps.episode_id, own.* EXCLUDE (result_id) FROM raw_{table} AS own
            JOIN (FROM current_steps WHERE split_part(step, ':', 1) = '{name}') AS steps
                USING (recording_id, result_id)
            """,
            f"""
            CREATE TEMP VIEW current_{table} AS SELECT * FROM active_{table}
            {actions if label.per == "action" else ""} WHERE {counts}
            """,
        ]
        if label.is_scan:
            continue
        step = f"'{name}:' || {variant}" if variant else f"'{name}'"
        columns = "status, error, raw_answer, origin"
        statuses.append(f"SELECT episode_id, {step} AS step, {columns} FROM current_{table}")
        cases.append(f"WHEN '{name}' THEN '{label.empty_status}'")
    for name, label in LABELS.items():
        parts = (each for own, each in LABELS.items() if name in (own, each.part_of))
        rows = " UNION ALL BY NAME ".join(f"FROM current_{each.table.name}" for each in parts)
        statements.append(f'CREATE TEMP VIEW "{label.table.name}" AS {rows}')
    statements += [
        f"CREATE TEMP VIEW label_rows AS {' UNION ALL '.join(statuses)}",
        "CREATE TEMP MACRO empty_status(step) AS "
        f"CASE split_part(step, ':', 1) {' '.join(cases)} END",
    ]
    return ";".join(statements)


def with_variant_columns(sql: str, stored_settings: Iterable[str]) -> str:
    """Fill in the columns that labels' variants add, such as one for each question.

    `stored_settings` has each dataset's settings, as JSON.
    """
    variants = defaultdict(list)
    for dataset in map(json.loads, stored_settings):
        specs = [dataset["specs"][step] for step in dataset["steps"]]
        specs += [spec for pilot in dataset.get("pilots", ()) for spec in pilot["specs"].values()]
        for spec in (spec for spec in specs if spec.get("variant")):
            variants[spec["label"]].append(spec["variant"])
    for marker, kinds in (("clip", ("episode", "action")), ("episode", ("episode",))):
        columns: dict[str, list[str]] = defaultdict(list)
        for name, label in LABELS.items():
            for column, value in label.variant_columns(variants[name]).items():
                columns[column] += [value] if label.per in kinds else []
        added = (f', coalesce({", ".join(own)}) AS "{n}"' for n, own in columns.items() if own)
        sql = sql.replace(f"/* {marker} variant columns */", "".join(added))
    return sql
