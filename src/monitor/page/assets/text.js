// Figures as text, and text into the page. Nothing here or elsewhere parses markup.

export const NONE = "–";

/**
 * Three digits and a unit.
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= step;
  const decimals = value >= 99.95 || Number.isInteger(value) ? 0 : value >= 9.995 ? 1 : 2;
  return value.toFixed(decimals) + units[unit];
}

/** @param {number} value */
export function count(value) {
  const rounded = value >= 9.95 ? Math.round(value) : Math.round(value * 10) / 10;
  return rounded < 10 ? String(rounded) : scaled(rounded, 1000, ["", "k", "M", "G", "T"]);
}

/** @param {number} value */
export const bytes = (value) => scaled(Math.round(value), 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);

/** @param {number} value */
export const seconds = (value) => scaled(Math.round(value * 1e6), 1000, [" µs", " ms", " s"]);

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** @param {number} time In milliseconds since 1970. */
export const clock = (time) => new Date(time).toLocaleTimeString(undefined, { hourCycle: "h23" });

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * In its two largest units.
 * @param {number} total In seconds.
 */
export function age(total) {
  const parts = [total / 86400, (total / 3600) % 24, (total / 60) % 60, total % 60].map(Math.floor);
  const first = parts.findIndex((part, at) => part > 0 || at === 3);
  return parts.map((part, at) => part + "dhms"[at]).slice(first, first + 2).join(" ");
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Element} parent
 * @param {Tag} tag
 */
export function add(parent, tag, className = "", text = "") {
  const child = parent.appendChild(document.createElement(tag));
  if (className) child.className = className;
  child.textContent = text;
  return child;
}

/**
 * Leaves text that is the same alone, so that a selection of it lasts.
 * @param {Node} node
 * @param {string} text
 */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/**
 * A list of elements that are reused from one frame to the next.
 * @template Item
 * @param {Element} parent It has no other children.
 * @param {() => (item: Item) => void} make Adds a child, and returns the way to fill it.
 * @returns {(items: Item[]) => void}
 */
export function list(parent, make) {
  /** @type {((item: Item) => void)[]} */
  const fills = [];
  return (items) => {
    for (; fills.length > items.length; fills.pop()) parent.lastElementChild?.remove();
    items.forEach((item, at) => (fills[at] ??= make())(item));
  };
}
