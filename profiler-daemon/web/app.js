// The page of `inflight ui`: at each change of its state, it asks what that needs and shows it.

import { Asker } from "./api.js";
import { connectControls, equals, showControls, showProblems, withFilter } from "./controls.js";
import { byId, element } from "./dom.js";
import { FlameGraph, graphSummary } from "./flame.js";
import { rate, signed, summary } from "./format.js";
import { HeatMap } from "./heat-map.js";
import * as state from "./state.js";
import { callersView, diffTable, notice, topTable } from "./tables.js";
import { TimelineChart, layersOf } from "./timeline.js";

/** @typedef {{ content: HTMLElement, line: string, coverage?: Coverage, draw?: () => void }} View */

const askers = { timeline: new Asker(), view: new Asker() };
const container = byId("view", HTMLElement);
/** @type {(span: Span) => void} */
const select = (span) => state.set(state.spanFields(state.activeSide(), span));
const spans = () => ({ base_: state.span("base_"), "": state.span("") });
const chart = new TimelineChart(byId("timeline", SVGSVGElement), select);
const heatMap = new HeatMap(byId("heat-map", SVGSVGElement), select);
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
  chart.show(timeline, spans(), state.activeSide());
  const legend = layersOf(timeline).map(({ name, value, colour }) => {
    const onclick = () => state.set(withFilter(equals(state.get("by"), value ?? "")));
    const properties = { className: `swatch ${colour}`, title: name, disabled: value === null };
    return element("button", { ...properties, onclick }, name);
  });
  byId("legend", HTMLElement).replaceChildren(...legend);
  return warnings;
}

/**
 * @param {Heat} heat
 * @returns {string[]} Its warnings.
 */
function showHeat(heat) {
  recorded = [heat.start, heat.start + heat.cpus.length * heat.step];
  heatMap.show(heat, spans(), state.activeSide());
  byId("legend", HTMLElement).replaceChildren("Each column is one second of the capture.");
  return [];
}

/** @returns {Promise<void>} */
async function update() {
  const change = ++changes;
  showControls();
  container.ariaBusy = "true";
  const [since, until, by, capture] = ["from", "to", "by", "capture"].map(state.get);
  const label = state.getAll("label");
  const [chartOutcome, viewOutcome] = await Promise.allSettled([
    capture
      ? askers.timeline
          .ask("heat", { capture, label })
          .then((it) => (change === changes ? showHeat(it) : []))
      : askers.timeline
          .ask("timeline", { since, until, by, label })
          .then((it) => (change === changes ? showTimeline(it) : [])),
    askForView().then((it) => (change === changes ? showView(it) : [])),
  ]);
  if (change !== changes) return;
  if (viewOutcome.status === "rejected") showView({ content: notice(""), line: "" });
  const problems = [chartOutcome, viewOutcome].flatMap((it) =>
    it.status === "fulfilled" ? it.value : [String(it.reason.message)],
  );
  showProblems(problems);
  container.ariaBusy = "false";
}

byId("refresh", HTMLElement).onclick = () => {
  Object.values(askers).forEach((it) => it.forget());
  update();
};
connectControls(() => recorded);
addEventListener("popstate", update);
update();
