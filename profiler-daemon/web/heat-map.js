// A capture with a column for each second, and that second's time running up it. Work that comes
// and goes within a second shows as a pattern, and a drag selects a range.

import { shape, showTip } from "./dom.js";
import { followDrags } from "./drag.js";
import { dateAndTime } from "./format.js";

const MARGIN = { left: 48, bottom: 18 };

export class HeatMap {
  /** @type {Heat} */
  heat = { start: 0, step: 1000, cpus: [] };
  /** @type {Record<string, Span | null>} By side. */
  spans = {};
  side = "";
  /** @type {number | null} The cell in which a drag began. */
  anchor = null;
  /** @type {SVGElement[]} */
  cells = [];

  /**
   * @param {SVGSVGElement} svg
   * @param {(span: Span) => void} onSelect
   */
  constructor(svg, onSelect) {
    this.svg = svg;
    followDrags(svg, this, onSelect);
  }

  /**
   * @param {Heat} heat
   * @param {Record<string, Span | null>} spans
   * @param {string} side The one that a drag sets.
   * @returns {void}
   */
  show(heat, spans, side) {
    [this.heat, this.spans, this.side] = [heat, spans, side];
    this.draw();
  }

  /** @returns {{ rows: number, columns: number, width: number, height: number }} */
  get grid() {
    const rows = 1000 / this.heat.step;
    const columns = this.heat.cpus.length / rows || 1;
    const width = Math.max(0, this.svg.clientWidth - MARGIN.left) / columns;
    const height = Math.max(0, this.svg.clientHeight - MARGIN.bottom) / rows;
    return { rows, columns, width, height };
  }

  /**
   * @param {PointerEvent} event
   * @returns {number}
   */
  stepAt(event) {
    const [{ left, top }, { rows, columns, width, height }] = [
      this.svg.getBoundingClientRect(),
      this.grid,
    ];
    /** @type {(index: number, count: number) => number} */
    const within = (index, count) => Math.max(0, Math.min(Math.floor(index), count - 1));
    const column = within((event.clientX - left - MARGIN.left) / width, columns);
    return column * rows + within(rows - (event.clientY - top) / height, rows);
  }

  /**
   * @param {PointerEvent} event
   * @returns {void}
   */
  follow(event) {
    const [{ start, step, cpus }, cell] = [this.heat, this.stepAt(event)];
    const [first, last] = [cell, this.anchor ?? cell].sort((a, b) => a - b);
    const time = start + first * step;
    const title = `${dateAndTime(time)}.${String(time % 1000).padStart(3, "0")}`;
    if (this.anchor === null) {
      return showTip(event, title, [
        [cpus[cell] === null ? "not recorded" : `${cpus[cell]?.toFixed(2)} CPUs`],
      ]);
    }
    this.spans[this.side] = [time, start + (last + 1) * step];
    this.drawSpans();
    showTip(event, title, [[`for ${(last + 1 - first) * step} ms`]]);
  }

  /** @returns {void} */
  draw() {
    const [{ start, cpus }, { rows, columns, width, height }] = [this.heat, this.grid];
    const most = cpus.reduce((/** @type {number} */ a, b) => Math.max(a, b ?? 0), 0.01);
    this.cells = cpus.map((busy, cell) => {
      const [x, y] = [
        MARGIN.left + Math.floor(cell / rows) * width,
        (rows - 1 - (cell % rows)) * height,
      ];
      const opacity = busy === null ? 0 : 0.06 + (0.94 * busy) / most;
      return shape("rect", {
        x,
        y,
        width: Math.max(0, width - 1),
        height,
        "fill-opacity": opacity,
      });
    });
    const fractions = [0, 250, 500, 750].map((it) => {
      const y = rows * height * (1 - it / 1000);
      return shape("text", { x: MARGIN.left - 6, y, "text-anchor": "end" }, `${it} ms`);
    });
    const every = Math.ceil(70 / (width || 1));
    const seconds = Array.from({ length: Math.ceil(columns / every) }, (_, index) => {
      const place = { x: MARGIN.left + index * every * width, y: rows * height + 14 };
      return shape("text", place, dateAndTime(start + index * every * 1000).slice(11));
    });
    this.svg.replaceChildren(...this.cells, ...fractions, ...seconds);
    this.drawSpans();
  }

  /** @returns {void} */
  drawSpans() {
    const spans = Object.entries(this.spans).filter(([, span]) => span);
    this.cells.forEach((cell, index) => {
      const time = this.heat.start + index * this.heat.step;
      const found = spans.find(([, span]) => span && span[0] <= time && time < span[1]);
      const outside = spans.length ? "outside" : "";
      cell.setAttribute("class", found ? found[0] && "base" : outside);
    });
  }
}
