// The charts of the whole server, and the load of each core.

/** @import { Frame, Point, Scene } from "./frame.js" */
/** @import { Series } from "./plot.js" */

import { plot } from "./plot.js";
import { NONE, add, byId, bytes, count, counted, list, percent, seconds, write } from "./text.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {(value: number) => string} format
 * @property {number} least The lowest top of its scale, so that noise stays small.
 * @property {(Series & { label: string })[]} series
 * @property {boolean} [needs_jetstream]
 */

/** @typedef {Exclude<keyof Point, "has_rates" | "shards">} Figure */

/** @param {Figure} figure */
const level = (figure, label = "", tone = "first") => ({
  label,
  tone,
  value: (/** @type {Point} */ point) => point[figure],
});

/** @param {Figure} figure */
const rate = (figure, label = "", tone = "first") => ({
  label,
  tone,
  value: (/** @type {Point} */ point) => (point.has_rates ? point[figure] : null),
});

/** @type {Chart[]} */
const CHARTS = [
  {
    title: "Messages a second",
    format: count,
    least: 10,
    series: [rate("in_msgs", "in"), rate("out_msgs", "out", "second"), rate("no_interest", "to nobody", "warn")],
  },
  {
    title: "Bytes a second",
    format: bytes,
    least: 2048,
    series: [rate("in_bytes", "in"), rate("out_bytes", "out", "second")],
  },
  {
    title: "JetStream messages a second",
    format: count,
    least: 10,
    series: [rate("stored", "stored"), rate("delivered", "delivered", "second")],
    needs_jetstream: true,
  },
  { title: "Disk flush", format: seconds, least: 0.001, series: [rate("flush", "mean")], needs_jetstream: true },
  {
    title: "Clients",
    format: count,
    least: 10,
    series: [level("connections", "connected"), level("subscriptions", "subscriptions", "second")],
  },
  { title: "Output waiting for clients", format: bytes, least: 1 << 20, series: [level("pending_bytes")] },
  { title: "CPU", format: percent, least: 1, series: [rate("cpu", "of one core")] },
  { title: "Memory", format: bytes, least: 1 << 20, series: [level("memory", "resident")] },
];

/**
 * A round number, not below `most`, whose half is round too.
 * @param {number} most
 * @param {boolean} is_binary
 */
function ceiling(most, is_binary) {
  const unit = is_binary ? 1024 ** Math.floor(Math.log2(most) / 10) : 1;
  const decade = unit * 10 ** Math.floor(Math.log10(most / unit));
  const top = decade * ([1, 2, 3, 4, 6, 8].find((step) => step * decade >= most) ?? 10);
  return is_binary && top / unit >= 1000 ? 1024 * unit : top;
}

/** @param {Chart} chart */
function addChart({ title, format, least, series, needs_jetstream }) {
  const figure = add(byId("charts"), "figure");
  add(figure, "figcaption", "", title);
  const legend = add(figure, "dl");
  const readings = series.map(({ label, tone }) => {
    const entry = add(legend, "div", tone);
    add(entry, "dt", "", label);
    return add(entry, "dd");
  });
  const canvas = add(figure, "canvas");

  return (/** @type {Frame} */ frame, /** @type {Scene} */ scene) => {
    figure.hidden = Boolean(needs_jetstream) && !frame.server.has_jetstream;
    const peaks = series.map(({ value }) => Math.max(...scene.points.map((point) => value(point) ?? 0)));
    // A warning's colour appears only when there is something to warn of.
    const shown = series.filter(({ tone }, at) => tone !== "warn" || peaks[at] > 0);
    series.forEach((one, at) => {
      const value = one.value(scene.chosen);
      write(readings[at], value === null ? NONE : format(value));
      legend.children[at].toggleAttribute("hidden", !shown.includes(one));
    });
    plot(canvas, shown, scene, { top: ceiling(Math.max(least, ...peaks), format === bytes), format });
  };
}

const charts = CHARTS.map(addChart);

const cores = list(byId("cores"), () => {
  const row = add(byId("cores"), "div", "core");
  const label = add(row, "div");
  const [name, cpu, canvas] = [add(label, "span"), add(label, "small"), add(row, "canvas")];
  const [load, clients, messages] = [add(row, "b"), add(row, "span"), add(row, "span")];

  return (/** @type {{ id: number, is_hot: boolean, scene: Scene }} */ { id, is_hot, scene }) => {
    const { has_rates, shards } = scene.chosen;
    const shard = shards[id];
    row.classList.toggle("hot", is_hot);
    write(name, `Shard ${id}`);
    write(cpu, shard.cpu === null ? "" : `CPU ${shard.cpu}`);
    write(load, has_rates ? percent(shard.load) : NONE);
    write(clients, counted(shard.connections, "client"));
    write(messages, `${has_rates ? count(shard.msgs) : NONE} msgs/s`);
    const value = (/** @type {Point} */ point) => (point.has_rates ? point.shards[id].load : null);
    plot(canvas, [{ tone: is_hot ? "warn" : "first", value }], scene, { top: 1 });
  };
});

/**
 * @param {Frame} frame
 * @param {Scene} scene
 */
export function showCharts(frame, scene) {
  byId("charts").classList.toggle("no-jetstream", !frame.server.has_jetstream);
  charts.forEach((show) => show(frame, scene));
  const hot = frame.warnings.filter(({ kind }) => kind === "hot_shard").map(({ shard }) => shard);
  cores(frame.shards.map((_, id) => ({ id, is_hot: hot.includes(id), scene })));
}
