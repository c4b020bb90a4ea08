import { byId, element } from "./dom.js";
import { showPanel } from "./panel.js";
import { Player } from "./player.js";
import { Saver } from "./saving.js";
import { lanesOf, Timeline } from "./timeline.js";

const { labels: firstLabels, ...footage } = JSON.parse(byId("data").textContent);
const sampled = new URLSearchParams(location.search).get("action");
let selection = null;
let markedFrom = 0;

const saver = new Saver(footage.episode_id, firstLabels, keepSelection);
const timeline = new Timeline(footage.duration_s, {
  seek: (time) => player.seek(time),
  select,
  edit: (change) => saver.save(change),
});
const player = new Player(footage, (time) => timeline.follow(time));

function select(chosen) {
  selection = chosen;
  timeline.show(saver.labels, selection);
  showPanel(footage, saver.labels, selection);
}

function goTo(action) {
  if (!action) return;
  select({ ...action, kind: "action" });
  player.seek(action.start_s);
}

// An action gets a new id when its interval changes, so the selection must follow it.
function keepSelection(before) {
  const { actions, runs } = saver.labels;
  const known = new Set(before.actions.map((action) => action.segment_id));
  const isTyping = document.activeElement.id === "caption";
  const same = actions.find((action) => action.segment_id === selection?.segment_id);
  const added = actions.find((action) => !known.has(action.segment_id));
  const action = same && (isTyping || added?.caption !== null) ? same : added;
  const run = selection?.kind !== "action" && runs.find((run) => run.start_s === selection?.start_s);
  select(action ? { ...action, kind: "action" } : run ? { ...run, kind: "run" } : null);
  if (action && action === added && action.caption === null) byId("caption").focus();
}

function onAction(change, fields = () => ({})) {
  if (selection?.kind !== "action") return;
  const [pressed, time] = [selection, player.time];
  saver.save(() => {
    const isThere = saver.labels.actions.find((action) => action.segment_id === pressed.segment_id);
    const action = isThere ?? selection ?? pressed;
    return { change, segment_ids: [action.segment_id], ...fields(action, time) };
  });
}

function withNext(action) {
  const isIt = (other) => other.segment_id === action.segment_id;
  const lane = lanesOf(saver.labels.actions).find((lane) => lane.some(isIt)) ?? [];
  return { segment_ids: lane.slice(lane.findIndex(isIt)).slice(0, 2).map((each) => each.segment_id) };
}

function stepAction(by) {
  const { actions } = saver.labels;
  const at = actions.findIndex((action) => action.segment_id === selection?.segment_id);
  goTo(at < 0 ? (actions.find((action) => action.end_s > player.time) ?? actions.at(-1)) : actions[at + by]);
}

function zoom(factor) {
  timeline.zoomBy(factor);
  select(selection);
  timeline.follow(player.time);
}

const span = ({ start_s, end_s }) => ({ start_s, end_s });
const paint = (quality) => selection && saver.save({ change: "quality", quality, ...span(selection) });
const range = () => (selection?.kind === "range" ? span(selection) : { start_s: player.time, end_s: player.time + 1 });
const mark = (...ends) => select({ kind: "range", start_s: Math.min(...ends), end_s: Math.max(...ends) });

// Each command has a keyboard shortcut, a description and a handler.
const COMMANDS = {
  play: [" ", "Play or pause", () => player.toggle()],
  back: ["ArrowLeft", "Back a frame; with Shift, ten", (event) => player.step(event.shiftKey ? -10 : -1)],
  forward: ["ArrowRight", "Forward a frame; with Shift, ten", (event) => player.step(event.shiftKey ? 10 : 1)],
  previous: ["k", "Select the previous action", () => stepAction(-1)],
  following: ["j", "Select the next action", () => stepAction(1)],
  accept: ["a", "Accept the action", () => onAction("accept")],
  caption: ["c", "Edit its caption; Enter saves, Escape cancels", () => byId("caption")?.select()],
  start: ["[", "Move its start to the playhead", () => onAction("boundary", (action, time) => ({ ...span(action), start_s: time }))],
  end: ["]", "Move its end to the playhead", () => onAction("boundary", (action, time) => ({ ...span(action), end_s: time }))],
  split: ["s", "Split it at the playhead", () => onAction("split", (_, time) => ({ start_s: time }))],
  merge: ["m", "Merge it with the next in its lane", () => onAction("merge", withNext)],
  remove: ["Backspace", "Delete it", () => onAction("delete")],
  markIn: ["i", "Start a range at the playhead", () => mark((markedFrom = player.time))],
  markOut: ["o", "End the range there", () => mark(markedFrom, player.time)],
  add: ["n", "Add an action over the range", () => saver.save({ change: "add", ...range() })],
  failure: ["q", "Paint the selection as failure", () => paint(1)],
  suboptimal: ["w", "Paint it as suboptimal", () => paint(2)],
  normal: ["e", "Paint it as normal", () => paint(3)],
  ...Object.fromEntries([1, 2, 3, 4, 5].map((score) => [
    `score${score}`, [`${score}`, `Set the outcome to ${score}`, () => saver.save({ change: "outcome", score })],
  ])),
  acceptAll: ["A", "Accept the episode as it stands", () => saver.save({ change: "accept" })],
  undo: ["z", "Undo the last edit", () => saver.save({ change: "undo" })],
  zoomIn: ["=", "Zoom in", () => zoom(2)],
  zoomOut: ["-", "Zoom out", () => zoom(0.5)],
  next: [".", "Go to the next in the queue", () => byId("next").click()],
  help: ["?", "Show these keys", () => byId("help").showModal()],
};
const KEY_NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", A: "Shift+a" };

document.addEventListener("click", (event) => {
  COMMANDS[event.target.closest("[data-do]")?.dataset.do]?.[2](event);
  if (event.detail) event.target.closest("button")?.blur(); // Otherwise Space would press it again.
});

document.addEventListener("keydown", (event) => {
  if (event.target.id === "caption") {
    if (event.key === "Escape") event.target.value = event.target.defaultValue;
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    return event.target.blur();
  }
  const isElsewhere = document.querySelector("dialog[open]") || event.target.matches("select");
  const isShortcut = (event.ctrlKey || event.metaKey) && event.key !== "z" && !event.altKey;
  const key = event.key === "Delete" ? "Backspace" : event.key;
  const command = Object.values(COMMANDS).find(([own]) => own === key);
  if (!command || isElsewhere || isShortcut || (key === " " && event.target.matches("button"))) return;
  event.preventDefault();
  command[2](event);
});

byId("panel").addEventListener("focusout", ({ target }) => {
  if (target.id === "caption" && target.value !== target.defaultValue) {
    target.defaultValue = target.value;
    saver.save({ change: "caption", segment_ids: [selection.segment_id], caption: target.value });
  }
});

byId("next").addEventListener("click", async (event) => {
  event.preventDefault();
  await saver.idle;
  location.assign(`${byId("next").href}&action=${encodeURIComponent(sampled ?? "")}`);
});

byId("help").querySelector("dl").append(
  ...Object.values(COMMANDS).flatMap(([key, text]) => [element("dt", {}, KEY_NAMES[key] ?? key), element("dd", {}, text)]),
);
select(null);
player.seek(0);
goTo(firstLabels.actions.find((action) => action.segment_id === sampled));
