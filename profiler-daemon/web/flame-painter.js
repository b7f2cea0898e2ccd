// Paints the rows of a flame graph that are in view.

import { hash } from "./flame-tree.js";

/**
 * @typedef {object} Scene
 * @property {import("./flame-tree.js").FlameTree} tree
 * @property {import("./flame-tree.js").Box[][]} rows
 * @property {number} focusDepth The rows above it are only the way there.
 * @property {boolean[] | null} matches By name, during a search.
 */

export const ROW_HEIGHT = 19;
const PADDING = 4;
const INK = "#14171c";
/** Of each kind of frame: its suffix, its word, its first hue and how far its hues spread. */
const KINDS = [
  { suffix: "_[k]", word: "kernel", hue: 198, spread: 20 },
  { suffix: "_[i]", word: "inlined", hue: 46, spread: 8 },
  { suffix: "_[j]", word: "JIT", hue: 105, spread: 40 },
  { suffix: "", word: "", hue: 12, spread: 24 },
];

/**
 * @param {string} name
 * @returns {(typeof KINDS)[number] & { bare: string }}
 */
export function kindOf(name) {
  const kind = KINDS.find((it) => name.endsWith(it.suffix)) ?? KINDS[0];
  return { ...kind, bare: name.slice(0, name.length - kind.suffix.length) };
}

/**
 * @param {Scene} scene
 * @param {number} frame
 * @param {number} depth
 * @param {boolean} isDark
 * @returns {string}
 */
function colourOf({ tree, matches }, frame, depth, isDark) {
  const neutral = isDark ? "hsl(222 10% 58%)" : "hsl(220 16% 87%)";
  if (matches) {
    const isMatch = frame !== 0 && matches[tree.graph.name_indexes[frame]];
    return isMatch ? `hsl(285 ${isDark ? "85% 74%" : "80% 78%"})` : neutral;
  }
  if (tree.graph.base) {
    if (!tree.graph.is_change[frame]) return neutral;
    const [before, after] = tree.amounts(frame);
    const strength = Math.abs(after - before) / Math.max(before, after);
    const lightness = isDark ? 72 - 8 * strength : 88 - 19 * strength;
    return `hsl(${after > before ? 3 : 212} ${(isDark ? 45 : 55) + 35 * strength}% ${lightness}%)`;
  }
  const name = tree.name(frame);
  if (depth <= 1 || name.startsWith("[")) return neutral;
  const [{ hue, spread }, mixed] = [kindOf(name), hash(name)];
  const shade = (mixed >>> 8) % 8;
  const tone = isDark ? `76% ${59 + shade}%` : `88% ${70 + shade}%`;
  return `hsl(${hue + (mixed % spread)} ${tone})`;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {Element} view The scrolling element that the canvas fills.
 * @returns {void}
 */
export function paint(canvas, scene, { clientWidth, clientHeight, scrollTop }) {
  const context = canvas.getContext("2d");
  if (!context) return;
  canvas.width = clientWidth * devicePixelRatio;
  canvas.height = clientHeight * devicePixelRatio;
  canvas.style.width = `${clientWidth}px`;
  canvas.style.height = `${clientHeight}px`;
  const style = getComputedStyle(canvas);
  const isDark = style.getPropertyValue("--is-dark").trim() === "1";
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `${style.fontSize} ${style.fontFamily}`;
  context.textBaseline = "middle";
  const letterWidth = context.measureText("m").width;

  const end = Math.min(scene.rows.length, (scrollTop + clientHeight) / ROW_HEIGHT);
  for (let depth = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT)); depth < end; depth++) {
    const top = depth * ROW_HEIGHT - scrollTop;
    context.globalAlpha = depth < scene.focusDepth ? 0.65 : 1;
    for (const { frame, left, width } of scene.rows[depth]) {
      context.fillStyle = colourOf(scene, frame, depth, isDark);
      context.fillRect(left, top, width > 2 ? width - 0.7 : width, ROW_HEIGHT - 1);
      const room = Math.floor((width - 2 * PADDING) / letterWidth);
      if (room < 3) continue;
      const { bare } = kindOf(scene.tree.name(frame));
      const text = bare.length > room ? `${bare.slice(0, room - 1)}…` : bare;
      context.fillStyle = INK;
      context.fillText(text, left + PADDING, top + ROW_HEIGHT / 2, width - 2 * PADDING);
    }
  }
}
