// Selecting a range of a chart's steps with the pointer.

import { hideTip } from "./dom.js";

/**
 * @typedef {object} Chart
 * @property {number | null} anchor The step in which a drag began.
 * @property {Record<string, Span | null>} spans By side.
 * @property {string} side The one that a drag sets.
 * @property {(event: PointerEvent) => number} stepAt
 * @property {(event: PointerEvent) => void} follow
 * @property {() => void} draw
 */

/**
 * @param {SVGSVGElement} svg
 * @param {Chart} chart
 * @param {(span: Span) => void} onSelect
 * @returns {void}
 */
export function followDrags(svg, chart, onSelect) {
  svg.onpointerdown = (event) => {
    if (event.button !== 0) return;
    svg.setPointerCapture(event.pointerId);
    chart.anchor = chart.stepAt(event);
    chart.follow(event);
  };
  svg.onpointermove = (event) => chart.follow(event);
  svg.onpointerleave = hideTip;
  svg.onlostpointercapture = () => {
    const span = chart.spans[chart.side];
    chart.anchor = null;
    if (span) onSelect(span);
  };
  new ResizeObserver(() => chart.draw()).observe(svg);
}
