// Asks for a frame each second, keeps half an hour of them, and follows the controls.

/** @import { Frame, Point } from "./frame.js" */

import { showCharts } from "./charts.js";
import { showTables } from "./tables.js";
import { age, byId, clock, write } from "./text.js";
import { showWarnings } from "./warnings.js";

const INTERVAL = 1000;
const PATIENCE = 10_000;
const MINUTE = 60_000;
const KEPT = 30 * MINUTE;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** @type {Point[]} */
let history = [];
/** @type {Frame | undefined} */
let latest;
/** @type {Frame | undefined} The latest, unless the page is paused. */
let shown;
let span = MINUTE;
let is_paused = false;
/** @type {number | undefined} How far along a chart the pointer is, from 0 to 1. */
let pointer;
/** Why the last request failed. */
let failure = "";

/** @param {Frame} frame */
function remember(frame) {
  const last = history.at(-1);
  if (last?.time === frame.time) return;
  // Another server may answer here now, or its clock may have been set back.
  if (last && (last.shards.length !== frame.shards.length || last.time > frame.time)) {
    history = [];
    show(frame);
  }
  const { server, counts, warnings, clients, links, streams, consumers, ...point } = frame;
  const end = is_paused && shown ? shown.time : frame.time;
  const is_kept = (/** @type {Point} */ { time }) =>
    time >= frame.time - KEPT || (time <= end && time >= end - KEPT);
  history = [...history.filter(is_kept), point];
  latest = frame;
}

/** @param {Frame} frame */
function show(frame) {
  shown = frame;
  const { name, cluster, version, uptime } = frame.server;
  const warnings = Object.values(frame.counts).reduce((sum, count) => sum + count, 0);
  document.title = `${warnings ? `(${warnings}) ` : ""}${name} · midge`;
  write(byId("name"), name);
  const about = [`midge ${version}`, cluster && `cluster ${cluster}`, `up ${age(uptime)}`];
  write(byId("about"), about.filter(Boolean).join(" · "));
  main.hidden = false;
  showWarnings(frame);
  showTables(frame);
}

function draw() {
  let status = is_paused ? "Paused" : "Live";
  if (shown) {
    const [from, to] = [shown.time - span, shown.time];
    const points = history.filter(({ time }) => time >= from - INTERVAL && time <= to);
    const aim = from + span * (pointer ?? 1);
    const nearer = (/** @type {Point} */ one, /** @type {Point} */ other) =>
      Math.abs(other.time - aim) < Math.abs(one.time - aim) ? other : one;
    const chosen = points.reduce(nearer, shown);
    showCharts(shown, { points, from, to, chosen, is_pointed_at: pointer !== undefined });
    if (is_paused || pointer !== undefined) status = `${is_paused ? "Paused at" : "At"} ${clock(chosen.time)}`;
  }
  write(byId("status"), failure ? failure + (latest ? ` since ${clock(latest.time)}` : "") : status);
  byId("status").className = failure ? "lost" : is_paused ? "paused" : "";
  main.classList.toggle("lost", Boolean(failure));
}

async function poll() {
  const started = performance.now();
  try {
    const signal = AbortSignal.timeout(PATIENCE);
    const response = await fetch(new URL("frame", import.meta.url), { cache: "no-store", signal });
    if (response.ok) remember(await response.json());
    failure = response.ok ? "" : `Status ${response.status}`;
  } catch {
    failure = "No answer";
  }
  setTimeout(poll, started + INTERVAL - performance.now());
  if (latest && !is_paused) show(latest);
  draw();
}

const spans = [...byId("spans").querySelectorAll("button")];
for (const button of spans) {
  button.addEventListener("click", () => {
    span = Number(button.value) * MINUTE;
    for (const other of spans) other.setAttribute("aria-pressed", String(other === button));
    draw();
  });
}

byId("pause").addEventListener("click", () => {
  is_paused = !is_paused;
  byId("pause").setAttribute("aria-pressed", String(is_paused));
  if (latest) show(latest);
  draw();
});

/** @param {PointerEvent} event */
function point({ target, offsetX, type }) {
  const is_on_chart = type === "pointermove" && target instanceof HTMLCanvasElement;
  const before = pointer;
  pointer = is_on_chart ? Math.min(offsetX / Number(target.dataset.width), 1) : undefined;
  if (pointer !== before) draw();
}
main.addEventListener("pointermove", point);
main.addEventListener("pointerleave", point);

addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
poll();
