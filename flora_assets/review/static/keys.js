import { byId, element } from "./dom.js";

const KEY_NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", A: "Shift+a", Z: "Shift+z" };
const REPEATING = ["ArrowLeft", "ArrowRight", "j", "k", "=", "-"];

// Only Shift makes a capital, so that Caps Lock changes nothing.
function keyOf({ key, shiftKey }) {
  if (key === "Delete") return "Backspace";
  return key.length > 1 ? key : shiftKey ? key.toUpperCase() : key.toLowerCase();
}

const isBrowsers = ({ ctrlKey, metaKey, altKey }) => (ctrlKey || metaKey) && !altKey;

// A key that a script sends types nothing by itself.
function retype({ key, shiftKey, ctrlKey, metaKey, altKey }) {
  const target = document.activeElement;
  const options = { key, shiftKey, ctrlKey, metaKey, altKey, bubbles: true, cancelable: true };
  if (!target.dispatchEvent(new KeyboardEvent("keydown", options)) || !target.matches("textarea")) return;
  if (key === "Backspace") document.execCommand("delete");
  else if (key.length === 1) document.execCommand("insertText", false, key);
}

// Run commands by their keys, and by clicks on elements that name them in `data-do`.
// Each command is a key, a description and a handler. If `waitFor` gives a promise for a command's
// name, that key and all later ones are held until then, so that speed changes nothing.
export function bindCommands(commands, waitFor) {
  let held = null;
  const release = () => {
    const keys = held;
    held = null;
    keys.forEach(retype);
  };
  addEventListener("keydown", (event) => {
    if (!held || (isBrowsers(event) && event.key.toLowerCase() !== "z")) return;
    held.push(event);
    event.preventDefault();
    event.stopPropagation();
  }, true);
  document.addEventListener("click", (event) => {
    if (event.detail) event.target.closest("button")?.blur(); // Otherwise Space would press it again.
    const name = event.target.closest("[data-do]")?.dataset.do;
    if (!commands[name]) return;
    event.preventDefault();
    const wait = waitFor(name);
    if (wait) wait.then(() => commands[name][2](event));
    else commands[name][2](event);
  });
  document.addEventListener("keydown", (event) => {
    const key = keyOf(event);
    const name = Object.keys(commands).find((name) => commands[name][0] === key);
    const isElsewhere = document.querySelector("dialog[open], body[inert]") || event.target.matches("textarea");
    const isLeft = (isBrowsers(event) && key.toLowerCase() !== "z") || (key === " " && event.target.matches("button"));
    if (!name || isElsewhere || isLeft) return;
    event.preventDefault();
    if (event.repeat && !REPEATING.includes(key)) return;
    const wait = waitFor(name);
    if (!wait) return commands[name][2](event);
    held = [event];
    wait.then(release);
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
