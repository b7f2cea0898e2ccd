// Numbers and times as the page writes them.

/**
 * @param {number} nanoseconds
 * @returns {string}
 */
export function duration(nanoseconds) {
  const seconds = nanoseconds / 1e9;
  if (seconds < 0.9995) return `${Math.round(seconds * 1e3)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string}
 */
export function percent(part, whole) {
  return `${((100 * part) / (whole || 1)).toFixed(1)}%`;
}

/**
 * An amount in a comparison: CPU time for each second, or a share of the profile.
 * @param {number} amount
 * @param {boolean} isShare
 * @returns {string}
 */
export function rate(amount, isShare = false) {
  return isShare ? percent(amount, 1) : `${(amount * 1e3).toFixed(1)} ms/s`;
}

/**
 * @param {string} number
 * @returns {string}
 */
export function signed(number) {
  return number.startsWith("-") ? `−${number.slice(1)}` : `+${number}`;
}

/**
 * In local time, such as 2027-01-02 03:12:00, which the page's time fields also take.
 * @param {number} milliseconds
 * @returns {string}
 */
export function dateAndTime(milliseconds) {
  const offset = new Date(milliseconds).getTimezoneOffset() * 60e3;
  return new Date(milliseconds - offset).toISOString().slice(0, 19).replace("T", " ");
}

/**
 * @param {Span} span
 * @returns {string}
 */
export function range(span) {
  const [from, to] = span.map(dateAndTime);
  return `${from} to ${from.slice(0, 10) === to.slice(0, 10) ? to.slice(11) : to}`;
}

/**
 * One line on what an answer is made of.
 * @param {Coverage} coverage
 * @param {number} samples
 * @param {number} nanoseconds
 * @returns {string}
 */
export function summary({ start, end, duration_nanoseconds: length, event }, samples, nanoseconds) {
  const counted = event === "alloc" ? "bytes" : event && !nanoseconds ? "events" : "samples";
  return [
    start && end && range([Date.parse(start), Date.parse(end)]),
    `${samples.toLocaleString("en")} ${counted}`,
    length && nanoseconds && `${(nanoseconds / length).toFixed(2)} ${event ? "threads" : "CPUs"}`,
  ]
    .filter(Boolean)
    .join(" · ");
}
