// Elements are built here and nowhere else. A string is always text: nothing is parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "ontoggle"];

/** h("button.primary", { onclick }, "Save"). Children that are null or false are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = fill(document.createElement(tag), attributes, children);
  element.classList.add(...classes);
  return element;
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

/**
 * Makes `parent` show `children`, changing only what differs, so that focus, selection and
 * scrolling outlive a refresh. An element with `data-key` is matched by it, others by position.
 */
export function render(parent, ...children) {
  reconcile(parent, nodes(children));
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element[name] = value;
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

function isShown(value) {
  return value !== null && value !== undefined && value !== false;
}

function nodes(children) {
  const shown = children.flat(Infinity).filter(isShown);
  return shown.map((child) => (child instanceof Node ? child : new Text(child)));
}

function identify(siblings) {
  let position = 0;
  return siblings.map((node) => [
    `${node.nodeName} ${node.dataset?.key ?? `#${position++}`}`,
    node,
  ]);
}

function reconcile(parent, children) {
  const present = new Map(identify([...parent.childNodes]));
  const wanted = new Map(identify(children));
  // Removing first means that what stays need not move, which would cost it the focus.
  for (const [id, node] of present) if (!wanted.has(id)) node.remove();
  let next = parent.firstChild;
  for (const [id, fresh] of wanted) {
    const node = present.get(id) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, fresh) {
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    // Whether a <details> is open is the user's choice.
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of HANDLERS) if (node[name] !== fresh[name]) node[name] = fresh[name];
  reconcile(node, [...fresh.childNodes]);
}
