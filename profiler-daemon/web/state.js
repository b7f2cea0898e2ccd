// The page's state, which lives in its address, so that any view can be shared or gone back to.

/** @type {Record<string, string>} */
const DEFAULTS = { from: "1h", by: "process", tab: "flame", rows: "function", sort: "self" };

/**
 * @param {string} name
 * @returns {string}
 */
export function get(name) {
  return new URLSearchParams(location.search).get(name) ?? DEFAULTS[name] ?? "";
}

/**
 * @param {string} name
 * @returns {string[]}
 */
export function getAll(name) {
  return new URLSearchParams(location.search).getAll(name);
}

/**
 * @param {Fields} fields
 * @param {string} search Those that the fields are put in place of.
 * @returns {string}
 */
export function encode(fields, search = "") {
  const encoded = new URLSearchParams(search);
  for (const [name, values] of Object.entries(fields)) {
    encoded.delete(name);
    for (const value of [values].flat().filter(Boolean)) encoded.append(name, value);
  }
  return `?${encoded}`;
}

/**
 * @param {Fields} fields
 * @param {{ isSlight?: boolean }} options A slight change is no step for the Back button.
 * @returns {void}
 */
export function set(fields, { isSlight = false } = {}) {
  history[isSlight ? "replaceState" : "pushState"](null, "", encode(fields, location.search));
  dispatchEvent(new PopStateEvent("popstate"));
}

/**
 * @param {string} side "" for the selection, or "base_".
 * @returns {Span | null}
 */
export function span(side) {
  const [since, until] = ["since", "until"].map((name) => Date.parse(get(side + name)));
  return since < until ? [since, until] : null;
}

/**
 * @param {string} side
 * @param {Span | null} span
 * @returns {Fields}
 */
export function spanFields(side, span) {
  const [since, until] = (span ?? []).map((it) => new Date(it).toISOString());
  return { [`${side}since`]: since ?? "", [`${side}until`]: until ?? "" };
}

/** @returns {boolean} */
export function isComparing() {
  return span("base_") !== null;
}

/** @returns {string} The side that a drag or a new filter goes to. */
export function activeSide() {
  return isComparing() && get("side") === "base_" ? "base_" : "";
}

/** @returns {Fields} What the views are about: the dragged range, or else all that is shown. */
export function selection() {
  /** @type {Fields} */
  const shown = get("capture") ? {} : { since: get("from"), until: get("to") };
  const times = span("") ? spanFields("", span("")) : shown;
  return { ...times, label: getAll("label"), capture: get("capture") };
}

/** @returns {Fields} The same with the baseline, whose filters replace those of the same label. */
export function comparison() {
  if (!isComparing()) return selection();
  /** @type {(matcher: string) => string} */
  const keyOf = (matcher) => matcher.split(/[=!]/)[0].trim().toLowerCase();
  const own = getAll("base_label");
  const shared = getAll("label").filter((it) => !own.map(keyOf).includes(keyOf(it)));
  return { ...selection(), ...spanFields("base_", span("base_")), base_label: [...shared, ...own] };
}
