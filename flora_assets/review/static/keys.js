import { byId, element } from "./dom.js";

const KEY_NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", A: "Shift+a", Z: "Shift+z" };
const REPEATING = ["ArrowLeft", "ArrowRight", "j", "k", "=", "-"];

// Only Shift makes a capital, so that Caps Lock changes nothing.
function keyOf({ key, shiftKey }) {
  if (key === "Delete") return "Backspace";
  return key.length > 1 ? key : shiftKey ? key.toUpperCase() : key.toLowerCase();
}

// Run commands by their keys, and by clicks on elements that name them in `data-do`.
// Each command is a key, a description and a handler.
export function bindCommands(commands) {
  document.addEventListener("click", (event) => {
    if (event.detail) event.target.closest("button")?.blur(); // Otherwise Space would press it again.
    commands[event.target.closest("[data-do]")?.dataset.do]?.[2](event);
  });
  document.addEventListener("keydown", (event) => {
    const key = keyOf(event);
    const command = Object.values(commands).find(([own]) => own === key);
    const isElsewhere = document.querySelector("dialog[open], body[inert]") || event.target.matches("textarea");
    const isBrowsers = (event.ctrlKey || event.metaKey) && key.toLowerCase() !== "z" && !event.altKey;
    if (!command || isElsewhere || isBrowsers || (key === " " && event.target.matches("button"))) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.includes(key)) command[2](event);
  });
  // A closing dialog and a chosen speed would keep the focus, and with it the keys.
  // `close` comes late: by then a fast typist may have opened the dialog again, or begun a caption.
  const releaseFocus = ({ target }) => {
    const focused = document.activeElement;
    if (target.matches("dialog:not([open]), select") && !focused.matches("textarea")) focused.blur();
  };
  for (const type of ["close", "change"]) document.addEventListener(type, releaseFocus, true);
  byId("help").querySelector("dl").append(
    ...Object.values(commands).flatMap(([key, text]) => [element("dt", {}, KEY_NAMES[key] ?? key), element("dd", {}, text)]),
  );
}
