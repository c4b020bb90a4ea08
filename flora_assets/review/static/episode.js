import { byId } from "./dom.js";
import { findAction, newId, nextOfHand } from "./edits.js";
import { showEvidence } from "./evidence.js";
import { Fields } from "./fields.js";
import { bindCommands } from "./keys.js";
import { STEP_KEYS, showPanel } from "./panel.js";
import { Player } from "./player.js";
import { Saver } from "./saving.js";
import { Timeline } from "./timeline.js";

const HINT_MS = 4000;
const { labels: firstLabels, ...page } = JSON.parse(byId("data").textContent);
const sampled = new URLSearchParams(location.search).get("action");
let chosen = null; // Only the user changes it. A save never does.
let markedFrom = 0;
let hintTimer;

const saver = new Saver(page, firstLabels, show);
const fields = new Fields(byId("panel"), `draft ${page.episode_id}`, edit);
const timeline = new Timeline(page.duration_s, page.trials, { seek: (time) => player.seek(time), select, moveEdge });
const player = new Player(page, (time) => timeline.follow(time));
const span = ({ start_s, end_s }) => ({ start_s, end_s });

// What was chosen, as it is now. An action that is gone stays while its caption is being typed.
function selection() {
  const { labels } = saver;
  const isSame = (run) => run.start_s === chosen.start_s && run.end_s === chosen.end_s;
  if (chosen?.kind === "run") return { ...chosen, ...labels.runs.find(isSame) };
  if (chosen?.kind !== "action") return chosen;
  const action = findAction(labels, chosen.segment_id);
  return action ? { ...action, kind: "action" } : fields.isTyping ? chosen : null;
}

function show() {
  timeline.show(saver.labels, selection());
  showPanel(page, saver, selection());
}

function select(what) {
  chosen = what;
  show();
}

function hint(text) {
  Object.assign(byId("hint"), { hidden: false, textContent: text });
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => (byId("hint").hidden = true), HINT_MS);
}

// A caption is about to be typed, but has no field. The dialog keeps its letters from running as commands.
function interruptTyping(text) {
  byId("interruption").firstElementChild.textContent = text;
  byId("interruption").showModal();
}

// Save an edit, and select the first action that it makes. Returns whether it was valid.
function edit(change) {
  const problem =
    (change.start_s >= change.end_s && "An interval must end after it starts.") ||
    (change.caption === "" && "A caption cannot be empty. Delete the action instead.");
  if (problem) hint(problem);
  else saver.save(change);
  select(!problem && change.new_ids ? { ...findAction(saver.labels, change.new_ids[0]), kind: "action" } : chosen);
  return !problem;
}

function goTo(action) {
  if (!action) return;
  select({ ...action, kind: "action" });
  player.seek(action.start_s);
}

function stepAction(by) {
  const { actions } = saver.labels;
  const at = actions.findIndex((action) => action.segment_id === selection()?.segment_id);
  if (at >= 0) return goTo(actions[at + by]);
  const earlier = actions.findLast((action) => action.start_s < player.time) ?? actions[0];
  goTo(by < 0 ? earlier : (actions.find((action) => action.end_s > player.time) ?? actions.at(-1)));
}

const onAction = (handler) => () => selection()?.kind === "action" && handler(selection());
const named = (...actions) => ({ segment_ids: actions.map((action) => action.segment_id) });

function moveEdge(action, edges) {
  edit({ change: "boundary", ...named(action), new_ids: [newId()], ...span(action), ...edges });
}

const isInside = (action, time) => action.start_s + 1e-6 < time && time < action.end_s - 1e-6;

function split(action) {
  if (!isInside(action, player.time)) return hint("To split an action, move the playhead inside it.");
  edit({ change: "split", ...named(action), new_ids: [newId(), newId()], start_s: player.time });
}

function merge(action) {
  const next = nextOfHand(saver.labels, action);
  if (!next) return hint("There is no later action of this hand to merge with.");
  edit({ change: "merge", ...named(action, next), new_ids: [newId()] });
}

function add() {
  const here = { start_s: player.time, end_s: Math.min(player.time + 1, page.duration_s) };
  if (edit({ change: "add", new_ids: [newId()], ...span(chosen?.kind === "range" ? chosen : here) })) byId("caption").focus();
  else interruptTyping("The range is empty, so no action was added. Mark its start with I and its end with O.");
}

// Move an action's end, and with it the start of an action that follows at once.
function moveBoundary(action, time) {
  const next = nextOfHand(saver.labels, action);
  if (next && Math.abs(next.start_s - action.end_s) < 1e-6) moveEdge(next, { start_s: time });
  moveEdge(action, { end_s: time });
}

// The step ends now. If it is at the playhead or just before it, its end moves. Otherwise it is the
// name of the range or the action at the playhead, or it lasted from the last action until now.
function markStep(caption) {
  const { actions } = saver.labels;
  const now = player.time >= page.times.at(-1) ? page.duration_s : player.time;
  const isHere = (action) => action?.segment_id && action.start_s <= now && now <= action.end_s;
  const here = [selection(), ...actions].find(isHere);
  if (here && chosen?.kind !== "range") {
    const endsNear = (action) => isInside(action, now) || (isInside(here, now) && nextOfHand(saver.labels, action)?.segment_id === here.segment_id);
    const own = actions.findLast((action) => action.caption === caption && endsNear(action));
    return own ? moveBoundary(own, now) : edit({ change: "caption", ...named(here), caption });
  }
  const since = { start_s: Math.max(0, ...actions.map(({ end_s }) => end_s).filter((end) => end <= now)), end_s: now };
  edit({ change: "add", new_ids: [newId()], caption, ...span(chosen?.kind === "range" ? chosen : since) });
}

function editCaption() {
  if (byId("caption")) byId("caption").select();
  else interruptTyping("Select an action first, to edit its caption.");
}

function acceptAll() {
  const { is_complete, edits } = saver.labels;
  if (!(is_complete && edits.some((each) => each.is_complete && each.reviewer === page.reviewer))) edit({ change: "accept" });
}

function zoom(factor) {
  timeline.zoomBy(factor);
  show();
  timeline.follow(player.time);
}

async function next(event) {
  event.preventDefault();
  document.body.inert = true; // Any further key is meant for the next episode.
  await saver.idle;
  if (!saver.hasUnsaved) return location.assign(`${byId("next").href}&action=${encodeURIComponent(sampled ?? "")}`);
  document.body.inert = false;
  hint("Some edits are not saved. Apply them again or discard them first.");
}

const paint = (quality) => selection() && edit({ change: "quality", quality, ...span(selection()) });
const mark = (...ends) => select({ kind: "range", start_s: Math.min(...ends), end_s: Math.max(...ends) });

bindCommands({
  play: [" ", "Play or pause", () => player.toggle()],
  back: ["ArrowLeft", "Back a frame; with Shift, ten", (event) => player.step(event.shiftKey ? -10 : -1)],
  forward: ["ArrowRight", "Forward a frame; with Shift, ten", (event) => player.step(event.shiftKey ? 10 : 1)],
  previous: ["k", "Select the previous action", () => stepAction(-1)],
  following: ["j", "Select the next action", () => stepAction(1)],
  accept: ["a", "Accept the action", onAction((action) => edit({ change: "accept", ...named(action) }))],
  caption: ["c", "Edit its caption; Enter saves, Escape cancels", editCaption],
  start: ["[", "Move its start to the playhead", onAction((action) => moveEdge(action, { start_s: player.time }))],
  end: ["]", "Move its end to the playhead", onAction((action) => moveEdge(action, { end_s: player.time }))],
  split: ["s", "Split it at the playhead", onAction(split)],
  merge: ["m", "Merge it with the same hand's next action", onAction(merge)],
  remove: ["Backspace", "Delete it", onAction((action) => edit({ change: "delete", ...named(action) }))],
  markIn: ["i", "Start a range at the playhead", () => mark((markedFrom = player.time))],
  markOut: ["o", "End the range there", () => mark(markedFrom, player.time)],
  add: ["n", "Add an action over the range", add],
  ...Object.fromEntries(page.steps.map((name, n) => [`step${n}`, [STEP_KEYS[n] ?? "", `The step "${name}" ends here`, () => markStep(name)]])),
  failure: ["q", "Paint the selection as failure", () => paint(1)],
  suboptimal: ["w", "Paint it as suboptimal", () => paint(2)],
  normal: ["e", "Paint it as normal", () => paint(3)],
  ...Object.fromEntries([1, 2, 3, 4, 5].map((score) => [
    `score${score}`, [`${score}`, `Set the outcome to ${score}`, () => edit({ change: "outcome", score })],
  ])),
  acceptAll: ["A", "Accept the episode as it stands", acceptAll],
  undo: ["z", "Undo your last edit", () => saver.undo()],
  redo: ["Z", "Redo it", () => saver.redo()],
  zoomIn: ["=", "Zoom in", () => zoom(2)],
  zoomOut: ["-", "Zoom out", () => zoom(0.5)],
  next: [".", "Go to the next in the queue", next],
  help: ["?", "Show these keys", () => byId("help").showModal()],
}, (command) => saver.isBehindFor(command) && saver.idle);

byId("panel").addEventListener("click", ({ target }) => {
  const { edit: change, evidence } = target.closest("button")?.dataset ?? {};
  const parsed = change && JSON.parse(change);
  if (parsed) edit(parsed.change === "take" && parsed.end_s ? { ...parsed, new_ids: [newId()] } : parsed);
  if (evidence) showEvidence(page.episode_id, ...JSON.parse(evidence));
});
for (const type of ["click", "keydown"]) {
  byId("interruption").addEventListener(type, (event) => {
    if (!event.currentTarget.open) return; // It keeps the focus for a moment after it closes.
    event.stopPropagation();
    if (type === "click" || event.key === "Enter") event.currentTarget.close();
  });
}
addEventListener("pageshow", () => (document.body.inert = false));
addEventListener("beforeunload", (event) => (saver.hasUnsaved || fields.draft) && event.preventDefault());

select(null);
player.seek(0);
goTo(findAction(firstLabels, JSON.parse(fields.draft?.edit ?? "{}").segment_ids?.[0] ?? sampled));
fields.restoreDraft();
