import { byId, element, interval, update } from "./dom.js";
import { newActions } from "./edits.js";

const QUALITIES = { 1: "Failure", 2: "Suboptimal", 3: "Normal" };
const ORIGINS = { import: "Imported.", examples: "From the examples." };
const YES_OR_NO = { true: "yes", false: "no" };

const button = (command, text, key, attributes) =>
  element("button", { "data-do": command, ...attributes }, `${text} `, element("kbd", {}, key));
const buttons = (...children) => element("div.buttons", {}, children.flat());
const choice = (text, isChosen, edit) => element("button", { "aria-pressed": isChosen, "data-edit": JSON.stringify(edit) }, text);
const evidence = (text, step, { start_s, end_s }) =>
  element("button.link", { "data-evidence": JSON.stringify([step, { start_s, end_s }]) }, text);
const field = (name, text, edit, attributes) =>
  element("textarea", { name, maxlength: 1000, "data-edit": JSON.stringify(edit), ...attributes }, text);
const quiet = (text) => text && element("p.quiet.small", {}, text);
const chip = (shade, text) => element(`span.chip.${shade}`, {}, text);
const enabledIf = (isEnabled) => ({ disabled: isEnabled ? null : "" });

function card(title, note, ...children) {
  const heading = element("div.heading", {}, element("h2.grow", {}, title), note);
  return element("section.card", {}, heading, children.flat());
}

export const STEP_KEYS = [..."dfghrtyuvbxp"];

export function showPanel(page, saver, selection) {
  const { labels } = saver;
  const whole = { start_s: 0, end_s: page.duration_s };
  update(byId("panel"), [
    ...steps(page),
    selected(selection),
    ...offers(labels),
    ...answers(labels, selection, whole),
    outcome(labels, evidence("What the model saw", "outcome", whole)),
    ...page.trials.flatMap(trial),
    ...labels.rubrics.map((row) => rubric(row, evidence("What the model saw", `rubric:${row.rubric}`, whole))),
    ...(labels.findings.length ? [card("Found by the scan", null, labels.findings.map(quiet))] : []),
    history(saver, page.reviewer),
  ]);
}

function steps({ steps, queue }) {
  if (!steps.length) {
    const how = "Mark a step's start with I and its end with O, then press N and name it. In the next episode, each name has a key.";
    return queue === "marking" ? [card("Steps", null, quiet(how))] : [];
  }
  return [card("Steps", null, buttons(steps.map((name, n) => button(`step${n}`, name, STEP_KEYS[n]?.toUpperCase() ?? ""))),
    quiet("Press a step's key where it ends. If the step is there already, its end moves. Over another action, the key renames it."))];
}

function selected(selection) {
  if (!selection) {
    return card("Nothing selected", null, quiet("Click an action or a stretch of quality, or drag along a lane to mark a range."),
      buttons(button("add", "Add an action here", "N")));
  }
  const note = element("span.quiet", {}, interval(selection));
  const paints = buttons(button("normal", "Normal", "E"), button("suboptimal", "Suboptimal", "W"), button("failure", "Failure", "Q"));
  if (selection.kind === "range") {
    return card("Range", note, buttons(button("add", "Add an action", "N")), paints,
      buttons(evidence("What the segmenter saw", "segments", selection)));
  }
  if (selection.kind === "run") {
    return card(`${QUALITIES[selection.quality] ?? "Unknown"} quality`, note,
      element("p", {}, selection.is_reviewed ? "Set by a reviewer." : (selection.rationale ?? selection.error)),
      paints, buttons(evidence("What the model saw", "dense", selection)));
  }
  const { segment_id, caption, skill, object, is_reviewed, is_uncertain, status } = selection;
  const attributes = { id: "caption", rows: 2, "aria-label": "Caption", placeholder: "A caption, then Enter" };
  return card("Action", note,
    field("caption", caption, { change: "caption", segment_ids: [segment_id] }, attributes),
    buttons(button("accept", "Accept", "A"), button("split", "Split", "S"), button("merge", "Merge next", "M"), button("remove", "Delete", "")),
    buttons(skill && chip("", skill), object && chip("", object), status !== "ok" && chip("bad", status),
      is_uncertain && chip("fair", "uncertain end"), is_reviewed && chip("own", "reviewed")),
    buttons(evidence("What the captioner saw", "captions", selection), "·", evidence("and the segmenter", "segments", selection)));
}

function offers(labels) {
  if (!labels.offered) return [];
  const line = ({ start_s, end_s, caption, replaces, overlaps }) => {
    const edit = { change: "take", start_s, end_s, caption: caption ?? "", segment_ids: replaces.map(({ segment_id }) => segment_id) };
    return element("div.step", {}, `${interval(edit)}: ${caption ?? "(no caption)"}`,
      replaces.map((own) => quiet(`In place of ${interval(own)}: ${own.caption ?? "(no caption)"}`)),
      overlaps.map((own) => quiet(`Overlaps ${interval(own)}, which stays.`)),
      buttons(element("button", { "data-edit": JSON.stringify(edit) }, "Take")));
  };
  return [card("New labels", element("button", { "data-edit": JSON.stringify({ change: "take" }) }, "Take all"),
    quiet("It was labeled again after its review. Take all drops the reviewed actions."), newActions(labels).map(line))];
}

function outcome({ outcome, verdict }, evidence) {
  const score = (n) => {
    const share = verdict?.probabilities?.[n - 1];
    const attributes = { "data-do": `score${n}`, "aria-pressed": outcome?.score === n, "aria-label": `Score ${n}` };
    return element("button", attributes, share != null && element("small", {}, `${Math.round(100 * share)}%`),
      element("i", { style: `height: ${32 * (share ?? 0)}px` }), `${n}`);
  };
  const said = outcome?.is_reviewed && verdict?.score && verdict.score !== outcome.score ? `Reviewed. It was ${verdict.score}.` : (ORIGINS[verdict?.origin] ?? "");
  return card("Outcome", verdict && evidence, element("div.scores", {}, [1, 2, 3, 4, 5].map(score)),
    quiet(said), quiet(verdict ? (verdict.rationale ?? verdict.error) : "No model has scored it."));
}

// The episode's questions, and those about the selected action.
function answers(labels, selection, whole) {
  const line = ({ name, step, per, type, choices, ask }) => {
    const segment_id = per === "action" ? selection.segment_id : null;
    const row = labels.answers.find((row) => row.question === name && row.segment_id === segment_id) ?? {};
    const edit = { change: "answer", name, segment_ids: segment_id ? [segment_id] : [] };
    const options = type === "bool" ? Object.values(YES_OR_NO) : choices;
    const value = (type === "bool" && YES_OR_NO[row.value]) || row.value;
    const note = row.is_reviewed ? " reviewed" : row.probability != null && ` ${Math.round(100 * row.probability)}%`;
    return element("div.step", { title: ask },
      element("span.quiet", {}, evidence(name, step, segment_id ? selection : whole), note),
      options?.length
        ? buttons(options.map((option) => choice(option, option === value, { ...edit, value: option })))
        : field("value", value, edit, { rows: 1, "aria-label": name }),
      quiet(row.error));
  };
  const shown = labels.questions.filter(({ per }) => per !== "action" || selection?.kind === "action");
  return shown.length ? [card("Questions", null, shown.map(line))] : [];
}

function rubric({ rubric: name, steps, step_scores, total, error }, evidence) {
  const line = ({ action, grading }, step) =>
    element("div.step", {}, action, buttons(grading.map(({ label, points }) =>
      choice(`${label} · ${points}`, points === step_scores?.[step], { change: "grade", name, step, points }))));
  return card(total == null ? name : `${name}: ${total}`, evidence, total == null && quiet(error),
    steps.length ? steps.map(line) : quiet(step_scores?.join(", ")));
}

// A trial's labels that have no place on the timeline.
function trial({ trial: name, verdict, rubrics, answers, actions }) {
  const when = (row) => actions.filter((action) => action.segment_id === row.segment_id).map((action) => `, ${interval(action)}`).join("");
  const lines = [
    verdict && `Outcome: ${verdict.score ?? verdict.error}. ${verdict.rationale ?? ""}`,
    ...rubrics.map((row) => `${row.rubric}: ${row.step_scores?.join(", ") ?? row.error}`),
    ...answers.map((row) => `${row.question}${when(row)}: ${row.value ?? row.error}`),
  ].filter(Boolean);
  return lines.length ? [card(`The trial ${name}`, null, lines.map((text) => element("p", {}, text)))] : [];
}

function history({ labels: { edits, is_complete }, lastOwnEdit, canRedo }, reviewer) {
  const line = ({ change, reviewer, reviewed_at }) => quiet(`${change} · ${reviewer} · ${reviewed_at ? `${reviewed_at.slice(0, 16)} UTC` : "saving"}`);
  const hasAccepted = is_complete && edits.some((edit) => edit.is_complete && edit.reviewer === reviewer);
  return card("Review", is_complete && chip("own", "accepted"),
    buttons(button("acceptAll", "Accept episode", "⇧A", { class: "primary", ...enabledIf(!hasAccepted) }),
      button("undo", "Undo", "Z", enabledIf(lastOwnEdit)), button("redo", "Redo", "⇧Z", enabledIf(canRedo))),
    edits.slice(-5).reverse().map(line));
}
