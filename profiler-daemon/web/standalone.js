// The flame graph in a saved file. Its zoom and search are in the address, after the number sign.

import { byId } from "./dom.js";
import { FlameGraph, graphSummary } from "./flame.js";

/** @type {Graph} */
const graph = JSON.parse(byId("graph", HTMLScriptElement).text);
const search = byId("find", HTMLInputElement);
const flame = new FlameGraph({ onZoom: (zoom) => (location.hash = withField("zoom", zoom)) });

/**
 * @param {string} name
 * @param {string} value
 * @returns {string}
 */
function withField(name, value) {
  const fields = new URLSearchParams(location.hash.slice(1));
  fields.set(name, value);
  return `#${fields}`;
}

/** @returns {void} */
function show() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (document.activeElement !== search) search.value = fields.get("find") ?? "";
  flame.show(graph, fields.get("zoom") ?? "", search.value);
}

const warnings = [graph.side, graph.base].flatMap((it) => it?.coverage.warnings ?? []);
byId("summary", HTMLElement).textContent = [graphSummary(graph), ...warnings].join(" · ");
document.body.append(flame.root);
search.oninput = () => location.replace(withField("find", search.value));
addEventListener("hashchange", show);
show();
