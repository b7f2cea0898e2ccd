// The frames of a flame graph, and where each goes. Frames are indexes, and 0 is the root.

/** @typedef {{ frame: number, left: number, width: number }} Box */

/** In pixels. A narrower frame is not drawn, nor are its callees. */
const NARROWEST = 0.4;

export class FlameTree {
  /** @param {Graph} graph */
  constructor(graph) {
    const count = graph.callers.length;
    this.graph = graph;
    this.firstCallee = new Uint32Array(count);
    this.nextSibling = new Uint32Array(count);
    for (let frame = 1; frame < count; frame++) {
      this.nextSibling[frame] = this.firstCallee[this.caller(frame)];
      this.firstCallee[this.caller(frame)] = frame;
    }
    /** @type {Map<number, number[]>} */
    this.sorted = new Map();
  }

  /**
   * @param {number} frame
   * @returns {number}
   */
  caller(frame) {
    return frame - this.graph.callers[frame];
  }

  /**
   * With FlameGraph's suffix, if it is a kernel, inlined or JIT frame.
   * @param {number} frame
   * @returns {string}
   */
  name(frame) {
    return frame === 0 ? "all" : this.graph.names[this.graph.name_indexes[frame]];
  }

  /**
   * In alphabetical order. Only those that are looked at are ever sorted.
   * @param {number} frame
   * @returns {number[]}
   */
  callees(frame) {
    let callees = this.sorted.get(frame);
    if (!callees) {
      callees = [];
      for (let it = this.firstCallee[frame]; it !== 0; it = this.nextSibling[it]) callees.push(it);
      callees.sort((a, b) => (this.name(a) < this.name(b) ? -1 : 1));
      this.sorted.set(frame, callees);
    }
    return callees;
  }

  /**
   * @param {number} frame
   * @returns {number}
   */
  ownCount(frame) {
    const { counts } = this.graph.side;
    return this.callees(frame).reduce((left, it) => Math.max(0, left - counts[it]), counts[frame]);
  }

  /**
   * In a comparison: before and after, on one scale.
   * @param {number} frame
   * @returns {number[]}
   */
  amounts(frame) {
    const { base, side } = this.graph;
    return [base ?? side, side].map((it) => (it.amount * it.counts[frame]) / (it.counts[0] || 1));
  }

  /**
   * A comparison gives room to both sides, so that code which has gone still shows.
   * @param {number} frame
   * @returns {number}
   */
  weight(frame) {
    if (!this.graph.base) return this.graph.side.counts[frame];
    const [before, after] = this.amounts(frame);
    return before + after;
  }

  /**
   * From the root's callee down to the frame.
   * @param {number} frame
   * @returns {number[]}
   */
  path(frame) {
    const frames = [];
    for (let it = frame; it !== 0; it = this.caller(it)) frames.push(it);
    return frames.reverse();
  }

  /**
   * A short key for a frame's path, which holds in another graph of the same code.
   * @param {number} frame
   * @returns {string}
   */
  key(frame) {
    return this.path(frame)
      .map((it) => shortHash(this.name(it)))
      .join(".");
  }

  /**
   * The deepest frame that this graph has of a key's path.
   * @param {string} key
   * @returns {number}
   */
  find(key) {
    let frame = 0;
    for (const step of key.split(".")) {
      const next = this.callees(frame).find((it) => shortHash(this.name(it)) === step);
      if (next === undefined) break;
      frame = next;
    }
    return frame;
  }

  /**
   * @param {(name: string) => boolean} test
   * @returns {{ byName: boolean[], count: number }} The count has each sample once.
   */
  search(test) {
    const { names, name_indexes: indexes, side } = this.graph;
    const byName = names.map(test);
    const isCounted = new Uint8Array(indexes.length);
    let count = 0;
    for (let frame = 1; frame < indexes.length; frame++) {
      const isUnder = isCounted[this.caller(frame)];
      if (!isUnder && byName[indexes[frame]]) count += side.counts[frame];
      isCounted[frame] = isUnder || Number(byName[indexes[frame]]);
    }
    return { byName, count };
  }

  /**
   * @param {number} focus The frame that gets the whole width.
   * @param {number} width
   * @returns {Box[][]} By depth.
   */
  layOut(focus, width) {
    const rows = [0, ...this.path(focus)].map((frame) => [{ frame, left: 0, width }]);
    const scale = width / this.weight(focus);
    for (;;) {
      /** @type {Box[]} */
      const row = [];
      for (const box of rows[rows.length - 1]) {
        let left = box.left;
        for (const frame of this.callees(box.frame)) {
          const width = this.weight(frame) * scale;
          if (width >= NARROWEST) row.push({ frame, left, width });
          left += width;
        }
      }
      if (row.length === 0) return rows;
      rows.push(row);
    }
  }
}

/**
 * @param {string} text
 * @returns {number}
 */
export function hash(text) {
  let sum = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 0x01000193);
  return sum >>> 0;
}

/**
 * @param {string} text
 * @returns {string}
 */
function shortHash(text) {
  return (hash(text) >>> 6).toString(36);
}
