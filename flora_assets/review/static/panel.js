import { byId, element, interval } from "./dom.js";
import { showEvidence } from "./evidence.js";

const QUALITIES = { 1: "Failure", 2: "Suboptimal", 3: "Normal" };

const button = (command, text, key, attributes) =>
  element("button", { "data-do": command, ...attributes }, `${text} `, element("kbd", {}, key));
const buttons = (...children) => element("div.buttons", {}, children);
const quiet = (text) => text && element("p.quiet.small", {}, text);
const chip = (shade, text) => element(`span.chip.${shade}`, {}, text);

function card(title, note, ...children) {
  const heading = element("div.heading", {}, element("h2.grow", {}, title), note);
  return element("section.card", {}, heading, children.flat());
}

export function showPanel(footage, labels, selection) {
  const whole = { start_s: 0, end_s: footage.duration_s };
  const evidence = (text, step, span) =>
    element("button.link", { onclick: () => showEvidence(footage.episode_id, step, span) }, text);
  const typing = document.activeElement.id === "caption" && document.activeElement;
  const isChanged = typing && typing.value !== typing.defaultValue;
  if (typing) typing.defaultValue = typing.value; // Removing the field must not save its text.
  byId("panel").replaceChildren(
    selected(selection, evidence),
    ...answers(labels, selection, whole, evidence),
    outcome(labels, evidence("What the model saw", "outcome", whole)),
    ...labels.rubrics.map((row) => rubric(row, evidence("What the model saw", `rubric:${row.rubric}`, whole))),
    ...(labels.findings.length ? [card("Found by the scan", null, labels.findings.map(quiet))] : []),
    history(labels),
  );
  // The response to an earlier edit may arrive while the user is typing.
  if (typing && byId("caption")) {
    if (isChanged) byId("caption").value = typing.value;
    byId("caption").focus();
  }
}

function selected(selection, evidence) {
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
      element("p", {}, selection.rationale ?? selection.error ?? (selection.is_reviewed ? "Set by a reviewer." : "")),
      paints, buttons(evidence("What the model saw", "dense", selection)));
  }
  const { caption, skill, object, is_reviewed, is_uncertain, status } = selection;
  const field = { id: "caption", rows: 2, maxlength: 1000, "aria-label": "Caption", placeholder: "A caption, then Enter" };
  return card("Action", note,
    element("textarea", field, caption),
    buttons(skill && chip("", skill), object && chip("", object), status !== "ok" && chip("bad", status),
      is_uncertain && chip("fair", "uncertain end"), is_reviewed && chip("own", "reviewed")),
    buttons(button("accept", "Accept", "A"), button("split", "Split", "S"), button("merge", "Merge next", "M"), button("remove", "Delete", "")),
    buttons(evidence("What the captioner saw", "captions", selection), "·", evidence("and the segmenter", "segments", selection)));
}

function outcome({ outcome, verdict }, evidence) {
  const score = (n) => {
    const share = verdict?.probabilities?.[n - 1];
    const attributes = { "data-do": `score${n}`, "aria-pressed": outcome?.score === n, "aria-label": `Score ${n}` };
    return element("button", attributes, share != null && element("small", {}, `${Math.round(100 * share)}%`),
      element("i", { style: `height: ${32 * (share ?? 0)}px` }), `${n}`);
  };
  const said = outcome?.is_reviewed && verdict?.score ? `Reviewed. It was ${verdict.score}.` : verdict?.origin === "import" ? "Imported." : "";
  return card("Outcome", verdict && evidence, element("div.scores", {}, [1, 2, 3, 4, 5].map(score)),
    quiet(said), quiet(verdict ? (verdict.rationale ?? verdict.error) : "No model has scored it."));
}

// The episode's answers, and those about the selected action.
function answers(labels, selection, whole, evidence) {
  const shown = labels.answers.filter(({ segment_id }) => !segment_id || segment_id === selection?.segment_id);
  const line = ({ question, step, segment_id, value, probability, error }) =>
    element("div.step", {}, element("span.grow", {}, evidence(question, step, segment_id ? selection : whole), quiet(error)),
      element("span", {}, value ?? "", probability != null && ` (${Math.round(100 * probability)}%)`));
  return shown.length ? [card("Questions", null, shown.map(line))] : [];
}

function rubric({ rubric, steps, step_scores, total, error }, evidence) {
  const step = (points, index) => {
    const { action = `Step ${index + 1}`, grading = [] } = steps[index] ?? {};
    const grade = grading.find((grade) => grade.points === points)?.label;
    return element("div.step", {}, element("span.grow", {}, action, quiet(grade)), element("span.number", {}, `${points}`));
  };
  return card(total == null ? rubric : `${rubric}: ${total}`, evidence, quiet(error), (step_scores ?? []).map(step));
}

function history({ edits, is_complete }) {
  const line = ({ change, reviewer, reviewed_at }) => quiet(`${change} · ${reviewer} · ${reviewed_at.slice(0, 16)} UTC`);
  return card("Review", is_complete && chip("own", "accepted"),
    buttons(button("acceptAll", "Accept episode", "⇧A", { class: "primary", disabled: is_complete ? "" : null }),
      button("undo", "Undo", "Z", { disabled: edits.length ? null : "" })),
    edits.slice(-5).reverse().map(line));
}
