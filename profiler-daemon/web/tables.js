// The views that are tables: top, diff and callers.

import { element } from "./dom.js";
import { duration, percent, rate, signed } from "./format.js";
import { encode, set } from "./state.js";

/**
 * What following a row's name changes in the page's state, if anything.
 * @typedef {(name: string) => Fields | null} Destination
 */

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
export function notice(text) {
  return element("p", { className: "empty" }, text);
}

/**
 * @param {string[]} titles
 * @param {HTMLElement[]} rows
 * @returns {HTMLElement}
 */
function table(titles, rows) {
  const head = element("tr", {}, ...titles.map((it) => element("th", {}, it)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
}

/**
 * @param {string} text
 * @param {number} share How much of the cell its bar fills.
 * @returns {HTMLElement}
 */
function cell(text, share = 0) {
  const made = element("td", { className: "bar" }, text);
  made.style.setProperty("--share", percent(share, 1));
  return made;
}

/**
 * @param {string} name
 * @param {Destination} destination
 * @returns {HTMLElement}
 */
function nameCell(name, destination) {
  const [fields, text] = [destination(name), name || "(none)"];
  if (!fields) return element("td", { title: name }, text);
  const link = element("a", { href: encode(fields, location.search) }, text);
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    set(fields);
  };
  return element("td", { title: name }, link);
}

/**
 * @param {Weight} weight
 * @param {Weight} whole
 * @returns {HTMLElement[]}
 */
function weightCells({ nanoseconds }, whole) {
  const share = nanoseconds / whole.nanoseconds;
  return [cell(duration(nanoseconds)), cell(percent(share, 1), share)];
}

/**
 * @param {Top} top
 * @param {string} title
 * @param {Destination} destination
 * @returns {HTMLElement}
 */
export function topTable(top, title, destination) {
  const rows = top.rows.map((it) => {
    const weights = [it.self, it.total].flatMap((weight) => weightCells(weight, top.total));
    return element("tr", {}, ...weights, nameCell(it.name, destination));
  });
  return rows.length ? table(["self", "", "total", "", title], rows) : notice("Nothing matches.");
}

/**
 * @param {Diff} diff
 * @param {string} title
 * @param {Destination} destination
 * @returns {HTMLElement}
 */
export function diffTable(diff, title, destination) {
  const largest = Math.max(...diff.rows.map((it) => Math.abs(it.change)));
  const rows = diff.rows.map(({ name, before, after, change, is_noise: isNoise }) =>
    element(
      "tr",
      { className: isNoise ? "noise" : change > 0 ? "more" : "less" },
      cell(signed(rate(change)), Math.abs(change) / largest),
      cell(isNoise ? "noise" : ""),
      cell(rate(before)),
      cell(rate(after)),
      nameCell(name, destination),
    ),
  );
  const titles = ["change", "", "before", "after", title];
  return rows.length ? table(titles, rows) : notice("Nothing matches.");
}

/**
 * @param {Callers} answer
 * @param {Destination} destination
 * @returns {HTMLElement}
 */
export function callersView({ function: cost, total, callers, callees }, destination) {
  if (!cost.total.samples) return notice(`No sample here has ${cost.name}.`);
  const [all, own] = [cost.total, cost.self].map(
    (it) => `${duration(it.nanoseconds)} (${percent(it.nanoseconds, total.nanoseconds)} of all)`,
  );
  const lists = Object.entries({ "called by": callers, calls: callees }).map(([title, list]) => {
    const rows = list.map(({ name, weight }) =>
      element("tr", {}, ...weightCells(weight, cost.total), nameCell(name, destination)),
    );
    return element("div", {}, table(["CPU", "share", title], rows));
  });
  const heading = element("div", {}, element("h2", {}, cost.name), `total ${all} · self ${own}`);
  return element("div", { className: "callers" }, heading, ...lists);
}
