// Builds and updates the page. No string is ever parsed as markup.

/** Characters that show nothing, or that move their neighbours. */
const UNSEEN = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/gu;
const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "onsubmit", "onchange", "onpointermove", "onpointerleave"];

/** @param {string} character */
const codeOf = (character) => `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** Text for a place that can hold no element, such as a title. @param {string} text */
export const spelled = (text) => text.replace(UNSEEN, (character) => `[${codeOf(character)}]`);

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((each) => append(parent, each));
  else if (child instanceof Node) parent.append(child);
  else if (child !== false && child != null) {
    String(child).split(UNSEEN).forEach((part, at) => {
      if (part) parent.append(at % 2 ? h("span.unseen", {}, codeOf(part)) : part);
    });
  }
}

/**
 * Makes an element.
 * @param {string} name A tag and its classes, such as `td.number`.
 * @param {Record<string, Query[string] | ((event: any) => unknown)>} [attributes]
 *   `data-key` tells {@link patch} which element of a list this is.
 * @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const element = /** @type {HTMLElement} */ (made);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, key, value);
    else if (key === "title" || key === "aria-label") element.setAttribute(key, spelled(String(value)));
    else if (value !== false && value != null) setAttribute(element, key, value === true ? "" : String(value));
  }
  append(element, children);
  return element;
}

/** The content security policy allows styles only through the CSSOM. @param {HTMLElement} element @param {string} key @param {string} value */
function setAttribute(element, key, value) {
  if (key === "style") element.style.cssText = value;
  else element.setAttribute(key, value);
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Gives `parent` these children, keeping the nodes that stay, and so the focus, selections and what was typed.
 * @param {Element} parent @param {Child} children
 */
export const patch = (parent, children) => adopt(parent, h("div", {}, children));

/** @param {Element} parent @param {Element} model */
function adopt(parent, model) {
  const spare = Map.groupBy([...parent.childNodes].reverse(), identity);
  const pairs = [...model.childNodes].map((fresh) => ({ fresh, old: spare.get(identity(fresh))?.pop() }));
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const { fresh, old } of pairs) {
    if (old) update(old, fresh);
    if (old === next) next = old.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
  }
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Whether a <details> is open is the user's choice.
  for (const key of old.getAttributeNames()) if (key !== "open" && !fresh.hasAttribute(key)) old.removeAttribute(key);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(/** @type {HTMLElement} */ (old), name, value);
  }
  for (const key of HANDLERS) Reflect.set(old, key, Reflect.get(fresh, key));
  adopt(old, fresh);
}

/** An element of index.html. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** A form's handler. @param {(fields: Record<string, string>) => unknown} use */
export const submitted = (use) => (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  const fields = new FormData(/** @type {HTMLFormElement} */ (event.currentTarget));
  use(Object.fromEntries([...fields].map(([name, value]) => [name, String(value)])));
};
