// Children are appended as nodes, so text never becomes markup.
export function element(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else if (value != null) node.setAttribute(key, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const byId = (id) => document.getElementById(id);
export const seconds = (time) => `${time.toFixed(2)} s`;
export const interval = ({ start_s, end_s }) => `${start_s.toFixed(2)} to ${seconds(end_s)}`;

// Make a node's children like these. What is unchanged stays, with its focus and its typed text.
export function update(parent, children) {
  for (const [index, child] of children.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) update(old, [...child.childNodes]);
    else old.replaceWith(child);
  }
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
  if (parent.type === "textarea" && parent !== document.activeElement) parent.value = parent.defaultValue;
}
