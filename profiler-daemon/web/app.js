// The page of `inflight ui`: at each change of its state, it asks what that needs and shows it.

import { Asker } from "./api.js";
import { connectControls, equals, showControls, withFilter } from "./controls.js";
import { byId, element } from "./dom.js";
import { FlameGraph, graphSummary } from "./flame.js";
import { rate, signed, summary } from "./format.js";
import * as state from "./state.js";
import { callersView, diffTable, notice, topTable } from "./tables.js";
import { TimelineChart, layersOf } from "./timeline.js";

/** @typedef {{ content: HTMLElement, line: string, coverage?: Coverage, draw?: () => void }} View */

const askers = { timeline: new Asker(), view: new Asker() };
const container = byId("view", HTMLElement);
const chart = new TimelineChart(byId("timeline", SVGSVGElement), (span) =>
  state.set(state.spanFields(state.activeSide(), span)),
);
const flame = new FlameGraph({
  onZoom: (zoom) => state.set({ zoom }),
  onCallers: (name) => state.set(toCallers(name)),
});
/** @type {Span | null} */
let recorded = null;
/** Counts the changes of state, so that a slow answer to an old one is not shown. */
let changes = 0;

/**
 * @param {string} name
 * @returns {Fields}
 */
function toCallers(name) {
  return { tab: "callers", function: name };
}

/** @type {import("./tables.js").Destination} */
function destinationOfRow(name) {
  const rows = state.get("rows");
  if (rows === "function") return toCallers(name);
  const isLabel = !["line", "tier", "binary"].includes(rows);
  return isLabel ? { ...withFilter(equals(rows, name)), rows: "", find: "" } : null;
}

/**
 * @param {Top | Callers} answer
 * @returns {Omit<View, "content">}
 */
function about({ coverage, total }) {
  return { coverage, line: summary(coverage, total.samples, total.nanoseconds) };
}

/** @returns {Promise<View>} */
async function askForView() {
  const [tab, rows, name] = ["tab", "rows", "function"].map(state.get);
  const ranking = { rows, sort: state.get("sort"), find: state.get("find") };
  if (tab === "callers") {
    if (!name) return { content: notice("Choose a function in Top or the flame graph."), line: "" };
    const answer = await askers.view.ask("callers", { ...state.selection(), function: name });
    return { content: callersView(answer, toCallers), ...about(answer) };
  }
  if (tab === "top" && state.isComparing()) {
    const diff = await askers.view.ask("diff", { ...state.comparison(), ...ranking });
    const { before, after, change } = diff.total;
    const line = `In all, ${signed(rate(change))} of CPU: from ${rate(before)} to ${rate(after)}`;
    return { content: diffTable(diff, rows, destinationOfRow), line, coverage: diff.coverage };
  }
  if (tab === "top") {
    const top = await askers.view.ask("top", { ...state.selection(), ...ranking });
    return { content: topTable(top, rows, destinationOfRow), ...about(top) };
  }
  const graph = await askers.view.ask("graph", state.comparison());
  const draw = () => flame.show(graph, state.get("zoom"), state.get("find"));
  return { content: flame.root, line: graphSummary(graph), coverage: graph.side.coverage, draw };
}

/**
 * @param {View} view
 * @returns {string[]} Its warnings.
 */
function showView({ content, line, coverage, draw }) {
  if (container.firstChild !== content) container.replaceChildren(content);
  Object.assign(byId("summary", HTMLElement), { textContent: line, title: line });
  draw?.();
  return coverage?.warnings ?? [];
}

/**
 * @param {Timeline} timeline
 * @returns {string[]} Its warnings.
 */
function showTimeline(timeline) {
  const { start, end, warnings } = timeline.coverage;
  recorded = start && end ? [Date.parse(start), Date.parse(end)] : null;
  chart.show(timeline, { base_: state.span("base_"), "": state.span("") }, state.activeSide());
  const legend = layersOf(timeline).map(({ name, value, colour }) => {
    const onclick = () => state.set(withFilter(equals(state.get("by"), value ?? "")));
    const properties = { className: `swatch ${colour}`, title: name, disabled: value === null };
    return element("button", { ...properties, onclick }, name);
  });
  byId("legend", HTMLElement).replaceChildren(...legend);
  return warnings;
}

/** @returns {Promise<void>} */
async function update() {
  const change = ++changes;
  showControls();
  container.ariaBusy = "true";
  const [since, until, by] = ["from", "to", "by"].map(state.get);
  const timeline = askers.timeline.ask("timeline", {
    since,
    until,
    by,
    label: state.getAll("label"),
  });
  const [chartOutcome, viewOutcome] = await Promise.allSettled([
    timeline.then((it) => (change === changes ? showTimeline(it) : [])),
    askForView().then((it) => (change === changes ? showView(it) : [])),
  ]);
  if (change !== changes) return;
  if (viewOutcome.status === "rejected") showView({ content: notice(""), line: "" });
  const problems = [chartOutcome, viewOutcome].flatMap((it) =>
    it.status === "fulfilled" ? it.value : [String(it.reason.message)],
  );
  const textContent = [...new Set(problems)].join("\n");
  Object.assign(byId("problems", HTMLElement), { textContent, hidden: !textContent });
  container.ariaBusy = "false";
}

byId("refresh", HTMLElement).onclick = () => {
  Object.values(askers).forEach((it) => it.forget());
  update();
};
connectControls(() => recorded);
addEventListener("popstate", update);
update();
