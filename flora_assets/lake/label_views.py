"""The SQL that derives from the registered labels."""

from flora_assets.registry import LABELS

LABEL_ROWS_DESCRIPTION = "A row of any label but the scan's, reduced to its status."


def outdated_labels_sql() -> str:
    """Define `outdated_labels`: per batch, the labels whose inputs were rewritten after them.

    Per-action labels are never outdated: they keep their rows for the actions that still exist.
    """
    parts = ["SELECT NULL::VARCHAR AS batch_id, NULL::VARCHAR AS label WHERE false"]
    parts += [
        f"""
        SELECT batch_id, '{name}' FROM stored_completions GROUP BY batch_id
        HAVING max(sequence) FILTER (split_part(step, ':', 1) IN {list(label.reads)})
             > max(sequence) FILTER (split_part(step, ':', 1) = '{name}')
        """
        for name, label in LABELS.items()
        if label.reads and label.per != "action"
    ]
    return f"CREATE TEMP VIEW outdated_labels AS {' UNION ALL '.join(parts)}"


def label_views_sql() -> str:
    """Define a view of each label's current rows, `label_rows`, and the macro `empty_status`."""
    statements, statuses, cases = [], [], []
    for name, label in LABELS.items():
        table = label.table.name
        actions = "SEMI JOIN segments USING (episode_id, segment_id)"
        statements.append(
            f"""
            CREATE TEMP VIEW "{table}" AS SELECT * FROM stored_{table}
            SEMI JOIN active_versions USING (episode_id, batch_id, label_version)
            {actions if label.per == "action" else ""}
            """
        )
        if label.is_scan:
            continue
        step = f"'{name}:' || {label.variant_column}" if label.variant_column else f"'{name}'"
        statuses.append(
            f'SELECT episode_id, {step} AS step, status, error, raw_answer FROM "{table}"'
        )
        cases.append(f"WHEN '{name}' THEN '{label.empty_status}'")
    statements += [
        f"CREATE TEMP VIEW label_rows AS {' UNION ALL '.join(statuses)}",
        "CREATE TEMP MACRO empty_status(step) AS "
        f"CASE split_part(step, ':', 1) {' '.join(cases)} END",
    ]
    return ";".join(statements)
