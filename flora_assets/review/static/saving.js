import { ask } from "./api.js";
import { byId, element, interval, seconds } from "./dom.js";
import { acceptsAll, apply, newId } from "./edits.js";

const MAX_EDITS_AT_ONCE = 100;

// Shows each edit at once, and saves it in order behind the page.
// An edit that is not saved stays on the page, also after a reload, until the user resolves it.
export class Saver {
  #saved;
  #pending = []; // each has `edit`, and for an undo or a redo the labels that it `restores`
  #refused = []; // each has `edit` and `reason`
  #before = new Map(); // the labels before each of this page's edits
  #undone = [];
  #sending = null;

  constructor(page, labels, onChange) {
    Object.assign(this, { page, labels, onChange, storageKey: `unsaved ${page.episode_id}` });
    this.#saved = labels;
    this.#refuse(JSON.parse(sessionStorage.getItem(this.storageKey)) ?? [], "The page was left before this was saved.");
    this.#showState("");
  }

  get hasUnsaved() {
    return this.#pending.length + this.#refused.length > 0;
  }

  // Only the server knows what undoing an edit from before this page was opened restores,
  // what the model's actions are like, and which hand a caption names.
  isBehindFor(command) {
    const isUnknown = ({ edit, restores }) => (edit.change === "undo" && !restores) || edit.change === "take";
    const mayChangeHand = ({ edit }) => ["undo", "redo", "merge"].includes(edit.change) || edit.caption;
    return this.#pending.some((each) => isUnknown(each) || (command === "merge" && mayChangeHand(each)));
  }

  get idle() {
    return this.#sending;
  }

  get lastOwnEdit() {
    return this.labels.edits.findLast((edit) => edit.reviewer === this.page.reviewer);
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  save(change) {
    this.#undone = [];
    this.#queue({ edit_id: newId(), ...change });
  }

  undo() {
    const target = this.lastOwnEdit?.edit_id;
    if (!target) return;
    this.#undone.push({ target, labels: this.labels });
    this.#queue({ edit_id: newId(), change: "undo", target }, this.#before.get(target));
  }

  redo() {
    if (!this.canRedo) return;
    const [{ target, labels }, edit_id] = [this.#undone.pop(), newId()];
    const entry = { ...labels.edits.find((edit) => edit.edit_id === target), edit_id };
    this.#queue({ edit_id, change: "redo", target }, { ...labels, edits: [...this.labels.edits, entry] });
  }

  #queue(edit, restores) {
    this.#before.set(edit.edit_id, this.labels);
    this.#pending.push({ edit, restores });
    this.#show();
    this.#sending ??= this.#sendAll();
  }

  async #sendAll() {
    await null; // `#sending` is set before this can end.
    while (this.#pending.length) {
      if (this.#refused.length && acceptsAll(this.#pending[0].edit)) {
        this.#refuse([this.#pending.shift().edit], "The episode is not accepted while an edit is unsaved.");
        this.#show();
        continue;
      }
      const edits = this.#nextEdits();
      try {
        const body = JSON.stringify({ state: this.#saved.state, queue: this.page.queue, reviewer: this.page.reviewer, edits });
        const response = await ask("/api/edits", { id: this.page.episode_id }, { method: "POST", body });
        this.#saved = await response.json();
        if (!response.ok) throw new Error("This episode was changed elsewhere, and the page now shows that.");
        this.#pending.splice(0, edits.length);
        for (const [place, reason] of Object.entries(this.#saved.refused)) this.#refuse([edits[place]], reason);
      } catch (error) {
        this.#refuse(this.#pending.splice(0).map(({ edit }) => edit), error.message);
      }
      this.#show();
    }
    this.#sending = null;
  }

  // Accepting the episode waits for the edits before it, since any of them may be refused.
  #nextEdits() {
    const edits = this.#pending.slice(0, MAX_EDITS_AT_ONCE).map(({ edit }) => edit);
    const accept = edits.findIndex((edit, place) => place > 0 && acceptsAll(edit));
    return accept < 0 ? edits : edits.slice(0, accept);
  }

  #refuse(edits, reason) {
    const isSaved = (edit) => this.#saved.edits.some(({ edit_id }) => edit_id === edit.edit_id);
    this.#refused.push(...edits.filter((edit) => !isSaved(edit)).map((edit) => ({ edit, reason })));
    this.#before.clear();
    this.#undone = [];
    this.#showRefused();
  }

  #resolve(edits) {
    this.#refused = [];
    this.#showRefused();
    for (const edit of edits) this.#queue(edit);
    this.#show();
  }

  #show() {
    this.labels = this.#pending.reduce((labels, { edit, restores }) => restores ?? apply(labels, edit, this.page), this.#saved);
    this.#showState("Saved");
    this.onChange();
  }

  #showState(otherwise) {
    const unsaved = [...this.#refused, ...this.#pending].map(({ edit }) => edit);
    sessionStorage.setItem(this.storageKey, JSON.stringify(unsaved));
    byId("saving").textContent = this.#pending.length ? "Saving…" : this.#refused.length ? "Not saved" : otherwise;
  }

  #showRefused() {
    const edits = this.#refused.map(({ edit }) => edit);
    const them = edits.length > 1 ? "them" : "it";
    const what = (edit) => edit.caption ?? edit.value ?? edit.score ?? edit.points ?? (edit.end_s ? interval(edit) : edit.start_s ? `at ${seconds(edit.start_s)}` : "");
    byId("problem").hidden = !edits.length;
    byId("problem").replaceChildren(
      element("p", {}, element("b", {}, "Not saved. "), [...new Set(this.#refused.map(({ reason }) => reason))].join(" ")),
      ...edits.map((edit) => element("p.small", {}, `Your edit: ${edit.change} ${what(edit)}`)),
      element("div.buttons", {},
        element("button", { onclick: () => this.#resolve(edits) }, `Apply ${them} again`),
        element("button", { onclick: () => this.#resolve([]) }, `Discard ${them}`)),
    );
  }
}
