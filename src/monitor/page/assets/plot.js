// Draws series over time on a canvas.

/** @import { Point, Scene } from "./frame.js" */

/**
 * @typedef {object} Series
 * @property {string} tone The name of a colour in the style sheet.
 * @property {(point: Point) => number | null} value Null where it is not known.
 */

/**
 * @typedef {object} Axis
 * @property {number} top
 * @property {(value: number) => string} [format] Without it, there is no scale.
 */

/** Points further apart are not joined: nobody was watching. */
const GAP = 125_000;
const SCALE_WIDTH = 52;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Series[]} all
 * @param {Scene} scene
 * @param {Axis} axis
 */
export function plot(canvas, all, { points, from, to, chosen, is_pointed_at }, { top, format }) {
  const { clientWidth, clientHeight: height } = canvas;
  const pen = canvas.getContext("2d");
  if (!pen || !clientWidth) return;
  canvas.width = Math.round(clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);

  const [width, margin] = format ? [clientWidth - SCALE_WIDTH, 6.5] : [clientWidth, 0.5];
  canvas.dataset.width = String(width);
  const x = (/** @type {number} */ time) => (width * (time - from)) / (to - from);
  const y = (/** @type {number} */ value) => height - margin - ((height - 2 * margin) * value) / top;

  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  for (const level of [0, top / 2, top]) {
    if (!format) break;
    pen.fillStyle = colour("rule");
    pen.fillRect(0, Math.floor(y(level)), width, 1);
    pen.fillStyle = colour("soft");
    pen.fillText(level ? format(level) : "0", width + 6, y(level), SCALE_WIDTH - 6);
  }

  pen.lineWidth = format ? 1.5 : 1;
  pen.lineJoin = pen.lineCap = "round";
  for (const { tone, value } of all.toReversed()) {
    pen.fillStyle = pen.strokeStyle = colour(tone);
    for (const run of runs(points, value)) {
      pen.beginPath();
      for (const [time, level] of run) pen.lineTo(x(time), y(level));
      // So that a lone point leaves a dot.
      pen.lineTo(x(run[run.length - 1][0]) + 0.01, y(run[run.length - 1][1]));
      pen.stroke();
      pen.lineTo(x(run[run.length - 1][0]), y(0));
      pen.lineTo(x(run[0][0]), y(0));
      pen.globalAlpha = format ? 0.08 : 0.3;
      pen.fill();
      pen.globalAlpha = 1;
    }
  }
  if (is_pointed_at) {
    pen.fillStyle = colour("soft");
    pen.fillRect(Math.min(Math.round(x(chosen.time)), width - 1), 0, 1, height);
  }
}

/**
 * The unbroken stretches of a series, as times and values.
 * @param {Point[]} points
 * @param {Series["value"]} value
 */
function runs(points, value) {
  /** @type {[number, number][][]} */
  const all = [];
  let last = -Infinity;
  for (const point of points) {
    const level = value(point);
    if (level !== null) {
      if (!point.has_rates || point.time - last > GAP) all.push([]);
      all[all.length - 1].push([point.time, level]);
    }
    last = level === null ? -Infinity : point.time;
  }
  return all;
}
