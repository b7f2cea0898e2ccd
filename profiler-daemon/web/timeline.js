// CPU over time as stacked bars, on which a drag selects a range.

import { element, shape, showTip } from "./dom.js";
import { followDrags } from "./drag.js";
import { dateAndTime, range } from "./format.js";

/** @typedef {{ name: string, value: string | null, colour: string, cpus: number[] }} Layer */

const MARGIN = { left: 34, top: 8, bottom: 18 };
const TICK_MINUTES = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080, 43200];

/**
 * @param {Timeline} timeline
 * @returns {Layer[]}
 */
export function layersOf({ series, others, duration_nanoseconds: durations }) {
  /** @type {(times: number[]) => number[]} */
  const cpus = (times) => times.map((it, step) => it / (durations[step] || Infinity));
  const named = series.map(({ value, nanoseconds }, index) => ({
    name: value || "(none)",
    value,
    colour: `series-${index}`,
    cpus: cpus(nanoseconds),
  }));
  const rest = { name: "others", value: null, colour: "series-8", cpus: cpus(others) };
  return others.length ? [...named, rest] : named;
}

export class TimelineChart {
  /** @type {Layer[]} */
  layers = [];
  /** @type {number[]} */
  durations = [];
  /** @type {Marker[]} */
  markers = [];
  start = 0;
  step = 1;
  /** @type {Record<string, Span | null>} By side. */
  spans = {};
  side = "";
  /** @type {number | null} The step in which a drag began. */
  anchor = null;
  overlay = shape("g", {});

  /**
   * @param {SVGSVGElement} svg
   * @param {(span: Span) => void} onSelect
   */
  constructor(svg, onSelect) {
    this.svg = svg;
    followDrags(svg, this, onSelect);
  }

  /**
   * @param {Timeline} timeline
   * @param {Record<string, Span | null>} spans
   * @param {string} side The one that a drag sets.
   * @returns {void}
   */
  show(timeline, spans, side) {
    this.layers = layersOf(timeline);
    [this.durations, this.markers] = [timeline.duration_nanoseconds, timeline.markers];
    [this.start, this.step] = [Date.parse(timeline.start), timeline.step_nanoseconds / 1e6];
    [this.spans, this.side] = [spans, side];
    this.draw();
  }

  /** @returns {number} */
  get stepWidth() {
    return (this.svg.clientWidth - MARGIN.left) / (this.durations.length || 1);
  }

  /** @returns {number} */
  get floor() {
    return this.svg.clientHeight - MARGIN.bottom;
  }

  /**
   * @param {number} time
   * @returns {number}
   */
  xOf(time) {
    const steps = Math.max(0, Math.min((time - this.start) / this.step, this.durations.length));
    return MARGIN.left + steps * this.stepWidth;
  }

  /**
   * @param {PointerEvent} event
   * @returns {number}
   */
  stepAt(event) {
    const x = event.clientX - this.svg.getBoundingClientRect().left - MARGIN.left;
    return Math.max(0, Math.min(Math.floor(x / this.stepWidth), this.durations.length - 1));
  }

  /**
   * @param {PointerEvent} event
   * @returns {void}
   */
  follow(event) {
    if (!this.durations.length) return;
    const step = this.stepAt(event);
    const [first, last] = [step, this.anchor ?? step].sort((a, b) => a - b);
    /** @type {Span} */
    const span = [this.start + first * this.step, this.start + (last + 1) * this.step];
    if (this.anchor !== null) {
      this.spans[this.side] = span;
      this.drawSpans();
      return showTip(event, range(span), []);
    }
    const rows = this.layers
      .filter((it) => it.cpus[step] > 0)
      .map((it) => [
        element("span", { className: `swatch ${it.colour}` }, it.name),
        it.cpus[step].toFixed(2),
      ]);
    showTip(event, range(span), this.durations[step] ? rows.reverse() : [["not recorded"]]);
  }

  /** @returns {void} */
  draw() {
    const totals = this.durations.map((_, at) => this.layers.reduce((a, b) => a + b.cpus[at], 0));
    const most = Math.max(0.01, ...totals);
    const magnitude = 10 ** Math.floor(Math.log10(most / 4));
    const unit = magnitude * ([1, 2, 5].find((it) => it * magnitude * 4 >= most) ?? 10);
    const scale = (this.floor - MARGIN.top) / most;
    const grid = Array.from({ length: Math.floor(most / unit) + 1 }, (_, index) => {
      const y = Math.round(this.floor - index * unit * scale) + 0.5;
      const label = String(Number((index * unit).toPrecision(3)));
      return [
        shape("line", { x1: MARGIN.left, x2: this.svg.clientWidth, y1: y, y2: y }),
        shape("text", { x: MARGIN.left - 6, y: y + 3, "text-anchor": "end" }, label),
      ];
    });
    const parts = [grid.flat(), this.bars(scale), this.ticks(), this.flags(), this.overlay];
    this.svg.replaceChildren(...parts.flat());
    this.drawSpans();
  }

  /**
   * @param {number} scale Pixels for each CPU.
   * @returns {SVGElement[]}
   */
  bars(scale) {
    const { stepWidth, floor } = this;
    const tops = this.durations.map(() => floor);
    /** @type {(step: number, bottom: number, height: number, width: number) => string} */
    const bar = (step, bottom, height, width) =>
      `M${MARGIN.left + step * stepWidth} ${bottom}v${-height}h${width}v${height}z`;
    const gaps = this.durations.map((it, step) =>
      it ? "" : bar(step, floor, floor - MARGIN.top, stepWidth),
    );
    const layers = this.layers.map(({ colour, cpus }) => {
      const outlines = cpus.map((it, step) => {
        const bottom = tops[step];
        tops[step] -= it * scale;
        return it ? bar(step, bottom, it * scale, stepWidth - (stepWidth > 4 ? 1 : 0)) : "";
      });
      return shape("path", { class: colour, d: outlines.join("") });
    });
    return [shape("path", { class: "gap", d: gaps.join("") }), ...layers];
  }

  /** @returns {SVGElement[]} */
  ticks() {
    const length = this.durations.length * this.step;
    const least = (length * 90) / this.svg.clientWidth;
    const every = TICK_MINUTES.map((it) => it * 60e3).find((it) => it >= least) ?? least;
    // They fall on round local times.
    const offset = new Date(this.start).getTimezoneOffset() * 60e3;
    const ticks = [];
    let time = Math.ceil((this.start - offset) / every) * every + offset;
    for (; time < this.start + length - least / 3; time += every) {
      const [date, clock] = dateAndTime(time).split(" ");
      const isDay = clock === "00:00:00" || every >= 86_400e3;
      const label = isDay ? date : clock.slice(0, every < 60e3 ? 8 : 5);
      const place = { x: this.xOf(time), y: this.floor + 14, "text-anchor": "middle" };
      ticks.push(shape("text", place, label));
    }
    return ticks;
  }

  /** @returns {SVGElement[]} */
  flags() {
    return this.markers.flatMap(({ name, start, end }, index) => {
      const [x, right] = [start, end].map((it) => this.xOf(Date.parse(it)));
      const box = { x, y: 0, width: Math.max(1.5, right - x), height: Math.max(0, this.floor) };
      const isLate = x > this.svg.clientWidth / 2;
      const place = {
        x: x + (isLate ? -4 : 4),
        y: 10 + 13 * (index % 3),
        "text-anchor": isLate ? "end" : "start",
      };
      return [
        shape("rect", { ...box, class: "marker", "fill-opacity": right - x > 3 ? 0.15 : 1 }),
        shape("text", { ...place, class: "marker" }, name),
      ];
    });
  }

  /** @returns {void} */
  drawSpans() {
    const boxes = Object.entries(this.spans).flatMap(([side, span]) => {
      if (!span) return [];
      const [x, right] = span.map((it) => this.xOf(it));
      const box = { x, y: 1, width: right - x, height: Math.max(0, this.floor - 1), rx: 2 };
      return [shape("rect", { ...box, class: side ? "span base" : "span" })];
    });
    this.overlay.replaceChildren(...boxes);
  }
}
