import { byId, element, interval } from "./dom.js";

const FIRST_VIEW_S = 45;
const TICKS_S = [0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];
const DRAG_PIXELS = 4;

// Each hand has separate lanes, and overlapping actions get one lane each.
function lanesOf(actions) {
  const lanes = [];
  for (const action of actions) {
    const fits = (lane) => lane[0].hand === action.hand && lane.at(-1).end_s <= action.start_s + 1e-6;
    (lanes.find(fits) ?? lanes[lanes.push([]) - 1]).push(action);
  }
  return lanes.sort((a, b) => (a[0].hand ?? "~").localeCompare(b[0].hand ?? "~"));
}

export class Timeline {
  #lanes = byId("lanes");
  #scroller = byId("scroller");
  #playhead = element("div.playhead");
  #isDragging = false;
  #shown = [];

  // `on` has seek(time), select(selection) and moveEdge(action, span).
  constructor(duration, trials, on) {
    Object.assign(this, { duration, trials, on, zoom: Math.max(1, duration / FIRST_VIEW_S) });
    this.#lanes.onpointerdown = (event) => event.button === 0 && this.#press(event);
  }

  show(labels, selection) {
    this.#shown = [labels, selection];
    if (this.#isDragging) return;
    const lanes = lanesOf(labels.actions);
    const gaps = labels.is_complete ? [] : labels.unsegmented;
    const unknown = gaps.map((gap) => this.#block("unknown", gap, ["Not segmented", gap.error].filter(Boolean).join(": "), gap.error));
    const runs = labels.runs.length ? labels.runs : [{ start_s: 0, end_s: this.duration }];
    const rows = [
      ["ruler", "", this.#ticks()],
      ...(lanes.length ? lanes : [[]]).map((lane, index) => [
        "",
        lane[0]?.hand ?? "actions",
        [...(index ? [] : unknown), ...lane.map((action) => this.#action(action, selection))],
      ]),
      ...lanesOf(labels.offered ?? []).map((lane) => ["", "new", lane.map((action) => this.#block("trial", action, action.caption ?? "(no caption)"))]),
      ...lanesOf(labels.grips).map((lane) => [
        "strip",
        lane[0].hand ? `${lane[0].hand} grip` : "grip",
        lane.map((grip) => this.#block("grip", grip, "closed", "The robot's signals show it closed")),
      ]),
      ...lanesOf(labels.takeovers).map((lane) => [
        "strip",
        "takeover",
        lane.map((span) => this.#block("grip", span, "person", "A person had taken over")),
      ]),
      ["strip", "quality", runs.map((run) => this.#run(run, selection))],
      ...this.trials.flatMap((trial) => this.#trialRows(trial)),
    ];
    this.#lanes.style.width = `${100 * this.zoom}%`;
    byId("names").replaceChildren(...rows.map(([kind, name]) => element(`div.lane.${kind}`, {}, name)));
    this.#lanes.replaceChildren(
      ...rows.map(([kind, , blocks]) => element(`div.lane.${kind}`, {}, blocks)),
      selection?.kind === "range" ? this.#place(element("div.range"), selection) : "",
      this.#playhead,
    );
  }

  zoomBy(factor) {
    this.zoom = Math.min(Math.max(1, this.zoom * factor), Math.max(1, this.duration / 2));
  }

  follow(time) {
    this.#playhead.style.left = this.#percent(time);
    const x = (time / this.duration) * this.#lanes.offsetWidth;
    const { scrollLeft, clientWidth } = this.#scroller;
    if (x < scrollLeft || x > scrollLeft + clientWidth) this.#scroller.scrollLeft = x - clientWidth / 5;
  }

  #percent = (time) => `${(100 * time) / this.duration}%`;

  #place(node, { start_s, end_s }) {
    Object.assign(node.style, { left: this.#percent(start_s), width: this.#percent(end_s - start_s) });
    return node;
  }

  #ticks() {
    const step = TICKS_S.find((step) => step >= this.duration / this.zoom / 12);
    return Array.from({ length: Math.ceil(this.duration / step) }, (_, n) =>
      element("span.tick", { style: `left: ${this.#percent(n * step)}` }, `${+(n * step).toFixed(2)} s`),
    );
  }

  #block(classes, span, text, hint) {
    const title = `${interval(span)}: ${hint ?? text}`;
    return this.#place(element(`div.block.${classes}`, { title }, element("span", {}, text)), span);
  }

  #action(action, selection) {
    const block = this.#block("action", action, action.caption ?? "(no caption)");
    block.classList.toggle("reviewed", action.is_reviewed);
    block.classList.toggle("uncertain", action.is_uncertain);
    block.classList.toggle("selected", selection?.kind === "action" && selection.segment_id === action.segment_id);
    block.append(...["start_s", "end_s"].map((edge) => element("i", { "data-edge": edge })));
    return Object.assign(block, { selection: { ...action, kind: "action" } });
  }

  // A trial's labels can be compared with, but not selected or edited.
  #trialRows({ trial, actions, runs }) {
    const blocks = (lane) => lane.map((action) => this.#block("trial", action, action.caption ?? "(no caption)"));
    const quality = ["strip", `${trial} quality`, runs.map((run) => this.#shaded(run))];
    return [...lanesOf(actions).map((lane) => ["", trial, blocks(lane)]), ...(runs.length ? [quality] : [])];
  }

  #shaded(run) {
    const [shade, text] = run.quality ? [`q${run.quality}`, run.rationale ?? ""] : ["unknown", "Unknown"];
    return this.#block(`run.${shade}`, run, text, run.error);
  }

  #run(run, selection) {
    const block = this.#shaded(run);
    block.classList.toggle("reviewed", Boolean(run.is_reviewed));
    block.classList.toggle("selected", selection?.kind === "run" && selection.start_s === run.start_s);
    return Object.assign(block, { selection: { ...run, kind: "run" } });
  }

  #timeAt({ clientX }) {
    const { left, width } = this.#lanes.getBoundingClientRect();
    return +Math.min(Math.max(((clientX - left) / width) * this.duration, 0), this.duration).toFixed(2);
  }

  // A click seeks and selects. A drag scrubs on the ruler, moves an edge, or else marks a range.
  #press(press) {
    const block = press.target.closest(".block");
    const { edge } = press.target.dataset;
    const scrubs = press.target.closest(".ruler");
    const other = edge ? block.selection[edge === "start_s" ? "end_s" : "start_s"] : this.#timeAt(press);
    const marked = edge ? block : element("div.range");
    const span = (event) => {
      const time = this.#timeAt(event);
      return { start_s: Math.min(time, other), end_s: Math.max(time, other) };
    };
    document.activeElement.blur();
    this.#lanes.setPointerCapture(press.pointerId);
    this.#lanes.onpointermove = (move) => {
      this.#isDragging ||= Math.abs(move.clientX - press.clientX) > DRAG_PIXELS;
      if (!this.#isDragging) return;
      this.on.seek(this.#timeAt(move));
      if (!scrubs) this.#place(marked, span(move));
      if (!scrubs && !edge) this.#lanes.append(marked);
    };
    this.#lanes.onlostpointercapture = (release) => {
      const wasDrag = this.#isDragging;
      this.#isDragging = false;
      this.#lanes.onpointermove = this.#lanes.onlostpointercapture = null;
      const chosen = block?.selection ?? null;
      this.show(...this.#shown);
      if (scrubs) return this.on.seek(this.#timeAt(release));
      if (wasDrag && edge) return this.on.moveEdge(chosen, span(release));
      if (wasDrag) return this.on.select({ kind: "range", ...span(release) });
      this.on.select(chosen);
      this.on.seek(chosen?.kind === "action" ? chosen.start_s : this.#timeAt(release));
    };
  }
}
