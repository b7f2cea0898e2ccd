// Questions to `inflight ui`, which passes them on to the daemon.

import { encode } from "./state.js";

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/**
 * @param {string} path
 * @param {Fields} fields
 * @returns {string}
 */
export function address(path, fields) {
  return path + encode({ ...fields, zone });
}

/**
 * @param {Response} response
 * @returns {Promise<unknown>}
 */
async function read(response) {
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * @param {string} duration
 * @returns {Promise<string>} Its ID, when it has ended.
 */
export async function capture(duration) {
  const url = address("api/capture", { for: duration });
  return String(await fetch(url, { method: "POST" }).then(read));
}

/** Asks for one part of the page. A new question cancels the last, and the same is asked once. */
export class Asker {
  /** @type {{ url: string, controller: AbortController, answer: Promise<unknown> } | null} */
  last = null;

  /** @returns {void} */
  forget() {
    this.last?.controller.abort();
    this.last = null;
  }

  /**
   * @template {keyof Answers} View
   * @param {View} view
   * @param {Fields} fields
   * @returns {Promise<Answers[View]>}
   */
  ask(view, fields) {
    const url = address(`api/${view}`, fields);
    if (this.last?.url !== url) {
      this.forget();
      const controller = new AbortController();
      const answer = fetch(url, { signal: controller.signal }).then(read);
      this.last = { url, controller, answer };
    }
    return /** @type {Promise<Answers[View]>} */ (this.last.answer);
  }
}
