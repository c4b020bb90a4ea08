import { ask, askForJpegs } from "./api.js";
import { byId, element, interval, seconds } from "./dom.js";

// Show the requests behind a label: the answers, then the frames and prompt in the order sent.
export async function showEvidence(id, step, { start_s, end_s }) {
  const title = element("h2.grow", {}, `What the model saw: ${step}`);
  const body = element("div", {}, "Loading…");
  byId("evidence").replaceChildren(element("form.heading", { method: "dialog" }, title, element("button", {}, "Close")), body);
  byId("evidence").showModal();
  try {
    const exchanges = await (await ask("/api/evidence", { id, step, start_s, end_s })).json();
    body.replaceChildren(exchanges.length ? "" : "No model was asked about this.");
    for (const exchange of exchanges) {
      if (!byId("evidence").open) return;
      const jpegs = await askForJpegs("/media/evidence", { id, step, key: exchange.key }).catch((error) => {
        body.append(element("p.problem.card", {}, error.message));
        return [];
      });
      body.append(...describe(exchange, jpegs));
    }
  } catch (error) {
    body.replaceChildren(error.message);
  }
}

function describe(exchange, jpegs) {
  const answer = ({ attempt, text, reasoning }) => [
    reasoning && element("details", {}, element("summary", {}, "Its reasoning"), element("pre", {}, reasoning)),
    element("pre.answer", { title: `Attempt ${attempt}` }, text || "(empty)"),
  ];
  const figure = (time) => {
    const source = jpegs.length && URL.createObjectURL(jpegs.shift());
    const onclick = ({ target }) => target.classList.toggle("whole");
    return element("figure", {}, source && element("img", { src: source, alt: "", onclick, onload: () => URL.revokeObjectURL(source) }), seconds(time));
  };
  const part = (part) => (Array.isArray(part) ? element("div.frames", {}, part.map(figure)) : element("pre", {}, part.trim()));
  return [
    element("h3", {}, `${exchange.model} answered, about ${interval(exchange)}`),
    element("div", {}, exchange.answers.length ? exchange.answers.flatMap(answer) : "No answer is stored."),
    element("h3", {}, "It was sent"),
    ...exchange.parts.map(part),
  ];
}
