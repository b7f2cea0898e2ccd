// The page's buttons and fields: what they change in its state, and how they show it.

import { Asker, address, capture } from "./api.js";
import { byId, element } from "./dom.js";
import { dateAndTime } from "./format.js";
import * as state from "./state.js";

const NO_SPANS = { ...state.spanFields("", null), ...state.spanFields("base_", null) };
/** The controls whose IDs are the names of what they set. */
const FIELDS = ["from", "to", "find"].map((id) => byId(id, HTMLInputElement));
const MENUS = ["by", "rows", "sort"].map((id) => byId(id, HTMLSelectElement));
const CHOICES = { presets: "from", tabs: "tab", sides: "side" };
const OF_HISTORY = ["presets", "range", "refresh", "grouping", "timeline"];
const filter = byId("filter", HTMLInputElement);
const downloads = byId("downloads", HTMLDetailsElement);

/**
 * @param {string} matcher
 * @returns {Fields}
 */
export function withFilter(matcher) {
  const name = `${state.activeSide()}label`;
  return { [name]: [...new Set([...state.getAll(name), matcher])] };
}

/**
 * @param {string} key
 * @param {string} value
 * @returns {string}
 */
export function equals(key, value) {
  return /^[^\s"~=](.*[^\s"])?$/.test(value) ? `${key}=${value}` : `${key}="${value}"`;
}

/**
 * Starts with the same length of time just before, or with the halves of what was recorded.
 * @param {Span | null} recorded
 * @returns {void}
 */
function toggleComparing(recorded) {
  const selected = state.span("");
  if (state.isComparing()) {
    state.set({ ...state.spanFields("base_", null), base_label: [], side: "" });
  } else if (selected) {
    state.set(state.spanFields("base_", [2 * selected[0] - selected[1], selected[0]]));
  } else if (recorded) {
    const middle = Math.round((recorded[0] + recorded[1]) / 20e3) * 10e3;
    const split = recorded[0] < middle && middle < recorded[1] ? middle : recorded[0] + 1;
    const base = state.spanFields("base_", [recorded[0], split]);
    state.set({ ...base, ...state.spanFields("", [split, recorded[1]]) });
  }
}

/**
 * @param {string[]} problems
 * @returns {void}
 */
export function showProblems(problems) {
  const textContent = [...new Set(problems)].join("\n");
  Object.assign(byId("problems", HTMLElement), { textContent, hidden: !textContent });
}

/** @returns {void} */
function connectCapture() {
  const button = byId("capture", HTMLButtonElement);
  button.onclick = async () => {
    Object.assign(button, { disabled: true, textContent: "Capturing…" });
    await capture(byId("capture-for", HTMLSelectElement).value).then(
      (id) => state.set({ capture: id, zoom: "", ...NO_SPANS }),
      (error) => showProblems([error.message]),
    );
    Object.assign(button, { disabled: false, textContent: "Capture" });
  };
  byId("history", HTMLElement).onclick = () => state.set({ capture: "", ...NO_SPANS });
}

/** @returns {void} */
function connectFilter() {
  const asker = new Asker();
  const keys = [...byId("by", HTMLSelectElement).options].map((it) => it.value);
  filter.onfocus = filter.oninput = async () => {
    const [start, key] = filter.value.match(/^\s*(\w+)\s*!?=/) ?? [];
    let suggestions = keys.map((it) => `${it}=`);
    if (keys.includes(key)) {
      const asked = asker.ask("values", { ...state.selection(), label: [], key });
      const { values } = await asked.catch(() => ({ values: [] }));
      suggestions = values.map((it) => start + equals("", it.name).slice(1));
    }
    const options = suggestions.map((value) => element("option", { value }));
    byId("suggestions", HTMLDataListElement).replaceChildren(...options);
  };
  filter.onkeydown = ({ key }) => {
    if (key !== "Enter" || !filter.value.trim()) return;
    state.set(withFilter(filter.value.trim()));
    filter.value = "";
  };
}

/**
 * @param {() => Span | null} recorded The part of the timeline that has history.
 * @returns {void}
 */
export function connectControls(recorded) {
  const [from, to, find] = FIELDS;
  from.onchange = to.onchange = () => state.set({ from: from.value, to: to.value, ...NO_SPANS });
  find.oninput = () => state.set({ find: find.value }, { isSlight: true });
  for (const menu of MENUS) menu.onchange = () => state.set({ [menu.id]: menu.value });
  for (const [id, name] of Object.entries(CHOICES)) {
    const others = name === "from" ? { to: "", ...NO_SPANS } : {};
    for (const button of byId(id, HTMLElement).querySelectorAll("button")) {
      button.onclick = () => state.set({ [name]: button.value, ...others });
    }
  }
  byId("clear", HTMLElement).onclick = () => state.set(NO_SPANS);
  byId("zoom-in", HTMLElement).onclick = () =>
    state.set({ from: state.get("since"), to: state.get("until"), ...NO_SPANS });
  byId("compare", HTMLElement).onclick = () => toggleComparing(recorded());
  byId("theme", HTMLElement).onclick = () => {
    const isDark = getComputedStyle(document.body).getPropertyValue("--is-dark").trim() === "1";
    state.set({ theme: isDark ? "light" : "dark" }, { isSlight: true });
  };
  addEventListener("click", ({ target }) => {
    if (target !== downloads.firstElementChild) downloads.open = false;
  });
  connectFilter();
  connectCapture();
}

/** @returns {void} */
function showFilters() {
  const sides = state.isComparing() ? ["label", "base_label"] : ["label"];
  const chips = sides.flatMap((name) =>
    state.getAll(name).map((matcher, index, all) => {
      const className = name === "label" ? "" : "base";
      const onclick = () => state.set({ [name]: all.filter((_, at) => at !== index) });
      const text = `× ${className && "baseline: "}${matcher}`;
      return element("button", { className, onclick, title: `Remove ${matcher}` }, text);
    }),
  );
  byId("filters", HTMLElement).replaceChildren(...chips);
}

/** @returns {void} */
export function showControls() {
  document.documentElement.dataset.theme = state.get("theme");
  for (const control of [...FIELDS, ...MENUS]) {
    const value = state.get(control.id);
    // The address has times in UTC, so that it means the same everywhere.
    const time = control.id !== "find" && value.endsWith("Z") ? Date.parse(value) : NaN;
    control.value = Number.isNaN(time) ? value : dateAndTime(time);
  }
  for (const [id, name] of Object.entries(CHOICES)) {
    for (const button of byId(id, HTMLElement).querySelectorAll("button")) {
      button.ariaPressed = String(button.value === state.get(name));
    }
  }
  const [tab, isComparing, isSelected] = [state.get("tab"), state.isComparing(), !!state.span("")];
  const isCapture = !!state.get("capture");
  const shown = {
    ...Object.fromEntries(OF_HISTORY.map((id) => [id, !isCapture])),
    "heat-map": isCapture,
    history: isCapture,
    rows: tab === "top",
    sort: tab === "top",
    find: tab !== "callers",
    sides: isComparing,
    clear: isSelected,
    "zoom-in": isSelected && !isComparing && !isCapture,
  };
  for (const [id, isShown] of Object.entries(shown))
    byId(id, Element).toggleAttribute("hidden", !isShown);
  byId("compare", HTMLElement).ariaPressed = String(isComparing);
  for (const link of downloads.querySelectorAll("a")) {
    const { extension } = link.dataset;
    const fields = extension === ".pb.gz" ? state.selection() : state.comparison();
    link.href = address(`download/inflight${extension}`, fields);
  }
  showFilters();
}
