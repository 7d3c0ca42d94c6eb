// Elements from values. Text only ever becomes a text node, so nothing that a user wrote is markup.

const SVG_TAGS = new Set(["svg", "path", "line", "rect", "title"]);
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onclose", "onpointermove", "onpointerleave"];

/** `h("a.quiet", {href}, "text")`. A child that is null, undefined or false is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (isPresent(value)) setAttribute(element, name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

/** Give `parent` these children by changing what it has, so that focus, selection and scroll survive. */
export function patch(parent, children) {
  const wanted = [children].flat(Infinity).filter(isPresent);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : !keyOf(next) && next;
    // To move an element would cost it its focus, so what has no key gives way to it.
    while (old && next && old !== next && !keyOf(next)) next = removed(next);
    const kept = old && old.nodeName === node.nodeName ? update(old, node) : node;
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept, next);
  }
  while (next) next = removed(next);
}

/** Gives the node after it. */
function removed(node) {
  const { nextSibling } = node;
  node.remove();
  return nextSibling;
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (!node.data.startsWith(old.data)) old.data = node.data;
    else if (node.length > old.length) old.appendData(node.data.slice(old.length));
    return old;
  }
  // A box that shows the address follows it, as on Back, but never while it is being typed in.
  const isBound = old.nodeName === "INPUT" && node.oninput && old !== document.activeElement;
  if (isBound && old.defaultValue !== node.defaultValue) old.value = node.defaultValue;
  for (const name of old.getAttributeNames()) {
    // Whether a <details> or a <dialog> is open is the reader's choice.
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  const { value } = node;
  patch(old, [...node.childNodes]);
  if (old.nodeName === "SELECT" && node.onchange && old.value !== value) old.value = value;
  return old;
}

function setAttribute(element, name, value) {
  // The content security policy forbids the style attribute, but not the object behind it.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

const keyOf = (node) => node?.dataset?.key;
const isPresent = (value) => value !== null && value !== undefined && value !== false;
