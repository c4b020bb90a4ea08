import { ask } from "./api.js";
import { byId, element, interval } from "./dom.js";

// Sends edits one at a time. A refused edit stays on the page until the user resolves it.
export class Saver {
  #queue = Promise.resolve();
  #pending = 0;

  constructor(id, labels, onLabels) {
    Object.assign(this, { id, labels, onLabels });
    addEventListener("beforeunload", (event) => (this.#pending || !byId("problem").hidden) && event.preventDefault());
  }

  get idle() {
    return this.#queue;
  }

  // An edit may be a function, which is called after the earlier edits are saved.
  save(edit) {
    this.#pending++;
    byId("saving").textContent = "Saving…";
    this.#queue = this.#queue.then(async () => {
      const change = typeof edit === "function" ? edit() : edit;
      if (change) await this.#send(change);
      if (!--this.#pending) byId("saving").textContent = byId("problem").hidden ? "Saved" : "Not saved";
    });
  }

  async #send(change) {
    try {
      const body = JSON.stringify({ ...change, state: this.labels.state });
      const response = await ask("/api/edits", { id: this.id }, { method: "POST", body });
      const before = this.labels;
      this.labels = await response.json();
      this.onLabels(before);
      if (!response.ok) this.#refuse(change, "This episode was changed elsewhere, and the page now shows that.");
    } catch (error) {
      this.onLabels(this.labels);
      this.#refuse(change, error.message);
    }
  }

  #refuse(change, reason) {
    const what = change.caption ?? change.score ?? (change.end_s ? interval(change) : "");
    const close = () => {
      notice.remove();
      byId("problem").hidden = !byId("problem").childElementCount;
    };
    const again = () => (close(), this.save(change));
    const notice = element("div", {},
      element("p", {}, element("b", {}, "Not saved. "), reason),
      element("p.small", {}, `Your edit: ${change.change} ${what}`),
      element("div.buttons", {}, element("button", { onclick: again }, "Apply it again"), element("button", { onclick: close }, "Discard it")));
    byId("problem").append(notice);
    byId("problem").hidden = false;
  }
}
