"""How each command prints its method's result, and what it exits with."""

from pathlib import Path

import typer

from flora_assets.api.flora import Flora
from flora_assets.cli.calls import Call, RowFormat, command, finish
from flora_assets.cli.output import show, show_notices
from flora_assets.cli.printing import evaluation, labeling, lake, training
from flora_assets.cli.printing.status import print_check_report, print_status
from flora_assets.core.text import count
from flora_assets.errors import ServerError, UsageError

app = typer.Typer(
    help="Label robot video with vision-language models, and query the labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _group(name: str, description: str) -> typer.Typer:
    app.add_typer(group := typer.Typer(help=description, no_args_is_help=True), name=name)
    return group


import_group = _group("import", "Bring in labels or metadata that you have.")
lake_group = _group("lake", "Choose versions of the labels, and rename, forget or tidy.")
train_group = _group("train", "Fine-tune a labeler on reviews or references.")


@command(app, Flora.demo, formats=None)
def demo(call: Call) -> None:
    from flora_assets.cli.printing.demo import print_demo

    print_demo(result := call.run(), call.lake)
    finish(ok=result.ok)


@command(app, Flora.scan)
def scan(call: Call) -> None:
    finish(ok=call.report(labeling.print_scan).ok)


@command(app, Flora.clean)
def clean(call: Call) -> None:
    finish(ok=call.report(labeling.print_cleaning).ok)


@command(app, Flora.label)
def label(call: Call) -> None:
    if call.arguments["dry_run"]:
        finish(ok=not call.report(labeling.print_estimate).source_errors)
    result = call.run()
    trial = call.arguments["trial"]
    labeling.print_label_result(result, call.lake, as_json=call.as_json, trial=trial)
    finish(ok=result.ok)


@command(app, Flora.sql, formats=RowFormat)
def sql(call: Call) -> None:
    from flora_assets.cli.printing.sql import print_rows, print_views_and_queries

    pairs = [variable.partition("=") for variable in call.arguments["set"] or []]
    if not all(equals for _, equals, _ in pairs):
        raise UsageError("--set takes NAME=TEXT.")
    result = call.run(set={name: text for name, _, text in pairs}, lazy=True)
    if call.arguments["query"] is None:
        print_views_and_queries(result)
    else:
        print_rows(result, call.output)


@command(app, Flora.status)
def status(call: Call) -> None:
    print_status(call.run(), as_json=call.as_json)


@command(app, Flora.similar)
def similar(call: Call) -> None:
    call.report(lake.print_similar)


@command(app, Flora.doctor)
def doctor(call: Call) -> None:
    try:
        labeling.print_doctor_report(call.run(), as_json=call.as_json)
    except ServerError as error:
        if error.result is None:
            raise
        labeling.print_doctor_report(error.result, as_json=call.as_json)
        raise typer.Exit(1) from None


@command(app, Flora.check)
def check(call: Call) -> None:
    finish(ok=call.report(print_check_report).ok)


@command(app, Flora.accept, formats=None)
def accept(call: Call) -> None:
    result = call.run()
    accepted, released = count(result.accepted, "failure"), count(result.released, "episode")
    show(f"Accepted {accepted}: {released} released, {result.held:,} still held.")


@command(app, Flora.baseline, formats=None)
def baseline(call: Call) -> None:
    call.run()
    batches = ", ".join(call.arguments["batches"] or ["its batches so far"])
    kind = "rolling" if call.arguments["rolling"] else f"pinned to {batches}"
    show(f"The baseline of {call.arguments['dataset']} is {kind}. `flora check` applies it.")


@command(app, Flora.probe)
def probe(call: Call) -> None:
    evaluation.print_probe(reports := call.run(), as_json=call.as_json)
    finish(ok=all(report.ok for report in reports))


@command(app, Flora.diff)
def diff(call: Call) -> None:
    call.report(lake.print_diff)


@command(app, Flora.eval)
def eval(call: Call) -> None:
    evaluation.print_evaluation(result := call.run(), as_json=call.as_json)
    finish(ok=not result.failed)


@command(app, Flora.benchmark)
def benchmark(call: Call) -> None:
    result = call.run()
    name = call.arguments["name"].lower()
    evaluation.print_benchmark(name, result, call.lake, as_json=call.as_json)
    finish(ok=result.ok)


@command(app, Flora.compare)
def compare(call: Call) -> None:
    call.report(evaluation.print_comparison)


@command(app, Flora.mix)
def mix(call: Call) -> None:
    training.print_manifests(call.run(), as_json=call.as_json)


@command(app, Flora.why)
def why(call: Call) -> None:
    call.report(training.print_reasons)


@command(app, Flora.export, formats=None)
def export(call: Call) -> None:
    result = call.run()
    show(f"Wrote {call.arguments['out']}. Clips: {result.clips:,}; episodes: {result.episodes:,}.")
    for note in result.notes:
        show(note)
    show_notices(result.notices)


@command(import_group, Flora.import_labels)
def labels(call: Call) -> None:
    verb = "Removed" if call.arguments["remove"] else "Imported"
    finish(ok=call.report(labeling.print_import, verb=verb).ok)


@command(import_group, Flora.import_metadata)
def metadata(call: Call) -> None:
    finish(ok=call.report(labeling.print_import, verb="Imported").ok)


@command(lake_group, Flora.lake_versions)
def versions(call: Call) -> None:
    call.report(lake.print_versions)


@command(lake_group, Flora.lake_use)
def use(call: Call) -> None:
    call.report(lake.print_use_result)


@command(lake_group, Flora.lake_forget)
def forget(call: Call) -> None:
    call.report(lake.print_forgetting, yes=call.arguments["yes"])


@command(lake_group, Flora.lake_rename, formats=None)
def rename(call: Call) -> None:
    path = call.run().new_path
    show(f"{call.arguments['old']} is now {call.arguments['new']}, and is read from {path}.")


@command(lake_group, Flora.lake_tidy)
def tidy(call: Call) -> None:
    call.report(lake.print_tidy, keep_hours=call.arguments["keep_hours"])


@command(train_group, Flora.train_data)
def data(call: Call) -> None:
    training.print_dataset_card(call.run(), Path(call.arguments["out"]), as_json=call.as_json)


@command(train_group, Flora.train_sft)
def sft(call: Call) -> None:
    _train(call)


@command(train_group, Flora.train_grpo)
def grpo(call: Call) -> None:
    _train(call)


def _train(call: Call) -> None:
    if card := call.run():
        training.print_model_card(card, Path(call.arguments["out"]), as_json=call.as_json)
        finish(ok=bool(card.model_id))
