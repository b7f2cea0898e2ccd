// An interactive flame graph: zoom, search, and details under the pointer.

import { element, hideTip, showTip } from "./dom.js";
import { ROW_HEIGHT, kindOf, paint } from "./flame-painter.js";
import { FlameTree } from "./flame-tree.js";
import { duration, percent, rate, signed, summary } from "./format.js";

/**
 * @typedef {object} FlameEvents
 * @property {(zoom: string) => void} onZoom Asks for `show` to be called with this zoom.
 * @property {(name: string) => void} [onCallers]
 */

/**
 * @param {Graph} graph
 * @returns {string}
 */
export function graphSummary({ side, base }) {
  const [after, before] = [side, base ?? side].map(({ coverage, counts }) =>
    summary(coverage, counts[0], counts[0] * coverage.period_nanoseconds),
  );
  return base ? `${after}, against ${before}` : after;
}

export class FlameGraph {
  /** @type {import("./flame-painter.js").Scene | null} */
  scene = null;
  focus = 0;
  canvas = element("canvas", { role: "img", ariaLabel: "Flame graph" });
  content = element("div", {}, this.canvas);
  view = element("div", { className: "flame-view" }, this.content);
  note = element("span", { className: "flame-note" });
  reset = element("button", { onclick: () => this.events.onZoom("") }, "Reset zoom");
  callers = element("button", { onclick: () => this.showCallers() }, "Callers");
  bar = element("div", { className: "flame-bar" }, this.note, this.callers, this.reset);
  root = element("div", { className: "flame" }, this.view, this.bar);

  /** @param {FlameEvents} events */
  constructor(events) {
    this.events = events;
    this.view.onscroll = () => this.paint();
    this.canvas.onmousemove = (event) => this.describe(event);
    this.canvas.onmouseleave = hideTip;
    this.canvas.onclick = (event) => {
      const frame = this.frameAt(event);
      if (this.scene && frame !== undefined) events.onZoom(this.scene.tree.key(frame));
    };
    addEventListener("keydown", ({ key, target }) => {
      const isShown = this.root.isConnected && this.focus !== 0;
      if (key === "Escape" && isShown && !(target instanceof HTMLInputElement)) events.onZoom("");
    });
    new ResizeObserver(() => this.layOut()).observe(this.view);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.paint();
  }

  /**
   * @param {Graph} graph
   * @param {string} zoom
   * @param {string} sought Any part of a name, in any letter case.
   * @returns {void}
   */
  show(graph, zoom, sought) {
    const tree = this.scene?.tree.graph === graph ? this.scene.tree : new FlameTree(graph);
    const text = sought.trim().toLowerCase();
    const found = text ? tree.search((name) => name.toLowerCase().includes(text)) : null;
    const [before, focus] = [this.focus, tree.find(zoom)];
    const focusDepth = tree.path(focus).length;
    this.focus = focus;
    this.scene = { tree, rows: [], focusDepth, matches: found?.byName ?? null };
    this.reset.hidden = focus === 0;
    this.callers.hidden = focusDepth < 2 || !this.events.onCallers;
    this.note.textContent = found
      ? `${percent(found.count, graph.side.counts[0])} of samples have a match`
      : graph.base
        ? "Red grew, blue shrank, and grey is within sampling noise. Widths add both sides."
        : "Click a frame to zoom. Blue is the kernel, and yellow is inlined.";
    if (tree.weight(0) === 0) this.note.textContent = "No samples.";
    hideTip();
    this.layOut();
    if (focus !== before) this.view.scrollTop = (focusDepth - 4) * ROW_HEIGHT;
  }

  /** @returns {void} */
  layOut() {
    if (!this.scene) return;
    this.scene.rows = this.scene.tree.layOut(this.focus, this.view.clientWidth);
    this.content.style.height = `${this.scene.rows.length * ROW_HEIGHT}px`;
    this.paint();
  }

  /** @returns {void} */
  paint() {
    if (!this.scene) return;
    paint(this.canvas, this.scene, this.view);
    // The benchmark reads this.
    this.canvas.dataset.firstDrawn ??= performance.now().toFixed(0);
  }

  /**
   * @param {MouseEvent} event
   * @returns {number | undefined}
   */
  frameAt({ offsetX, offsetY }) {
    const row = this.scene?.rows[Math.floor((offsetY + this.view.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ left, width }) => left <= offsetX && offsetX < left + width)?.frame;
  }

  /** @returns {void} */
  showCallers() {
    this.events.onCallers?.(this.scene?.tree.name(this.focus).replace(/_\[[ij]\]$/, "") ?? "");
  }

  /**
   * @param {MouseEvent} event
   * @returns {void}
   */
  describe(event) {
    const frame = this.frameAt(event);
    this.canvas.classList.toggle("pointing", frame !== undefined);
    if (!this.scene || frame === undefined) return hideTip();
    const { tree } = this.scene;
    const { side, base, is_share: isShare, is_change: isChange } = tree.graph;
    const { bare, word } = kindOf(tree.name(frame));
    const title = word ? `${bare} (${word})` : bare;
    if (base) {
      const [before, after] = tree.amounts(frame);
      return showTip(event, title, [
        ["before", rate(before, isShare)],
        ["after", rate(after, isShare)],
        ["change", signed(rate(after - before, isShare)), isChange[frame] ? "" : "within noise"],
      ]);
    }
    const period = side.coverage.period_nanoseconds;
    const counts = { total: side.counts[frame], self: tree.ownCount(frame) };
    const rows = Object.entries(counts).map(([name, count]) => [
      name,
      percent(count, side.counts[0]),
      period ? duration(count * period) : "",
      `${count.toLocaleString("en")} samples`,
    ]);
    showTip(event, title, rows);
  }
}
