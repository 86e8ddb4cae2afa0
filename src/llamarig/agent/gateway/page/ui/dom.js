// Builds elements, and patches the existing ones to match, so that focus, selection and open details survive an
// update. Text only ever becomes text nodes.

export const byId = (id) => document.getElementById(id);

// `style` is an object of properties, since the page's policy allows no style attribute.
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function draw(parent, ...children) {
  patchChildren(parent, [...h("div", {}, ...children).childNodes]);
}

export const quiet = (text) => h("p", { class: "quiet" }, text);

// Each column is a pair: its heading, and whether it holds numbers.
export function table(label, columns, rows) {
  const kind = (i) => (columns[i][1] ? "number" : null);
  const head = h("tr", {}, columns.map(([heading], i) => h("th", { scope: "col", class: kind(i) }, heading)));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell, i) => h("td", { class: kind(i) }, cell ?? "–"))));
  const element = h("table", {}, h("thead", {}, head), h("tbody", {}, body));
  return h("div", { class: "scrolls", tabindex: 0, role: "region", "aria-label": label }, element);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
}

const keyOf = (node) => node.dataset?.key;
const isAlike = (old, fresh) => old.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh);

function patchChildren(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (old && isAlike(old, fresh)) patch(old, fresh);
    else parent.insertBefore(fresh, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  patchChildren(old, [...fresh.childNodes]);
}
