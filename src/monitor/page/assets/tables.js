// The busiest clients, links, streams and consumers.

/** @import { Busiest, Client, Consumer, Flow, Frame, Link, Stream, Warning } from "./frame.js" */

import { NONE, add, byId, bytes, count, list, seconds, write } from "./text.js";

/**
 * A heading, the row's figure, and its format. A heading that ends in "/s" is a rate's.
 * @template Row
 * @typedef {[string, (row: Row) => number | null, (value: number) => string]} Column
 */

/**
 * @template Row
 * @typedef {object} Table
 * @property {string} title
 * @property {string} nothing What it says when it is empty.
 * @property {(frame: Frame) => Busiest<Row> | null} source Null hides it.
 * @property {(row: Row) => string[]} names A name, and then what else tells it apart.
 * @property {(row: Row) => string} details The endpoint that says more.
 * @property {(row: Row, warning: Warning) => boolean} concerns
 * @property {Column<Row>[]} columns
 */

/** @param {string} account */
const unlessGlobal = (account) => (account === "$G" ? "" : account);

/** @param {{ is_leading: boolean }} row */
const role = ({ is_leading }) => (is_leading ? "" : "follower");

/** @type {Column<Flow & { pending_bytes: number }>[]} */
const TRAFFIC = [
  ["In/s", (row) => row.in_msgs, count],
  ["Out/s", (row) => row.out_msgs, count],
  ["Bytes/s", (row) => row.in_bytes + row.out_bytes, bytes],
  ["Waiting", (row) => row.pending_bytes, bytes],
];

/** @type {Column<{ shard: number }>} */
const SHARD = ["Shard", (row) => row.shard, String];

/** @type {Table<Client>} */
const CLIENTS = {
  title: "Clients",
  nothing: "No client is connected.",
  source: (frame) => frame.clients,
  names: (row) => [row.name || row.address, unlessGlobal(row.account), `cid ${row.cid}`],
  details: (row) => `connz?cid=${row.cid}&auth=true&subs=true`,
  concerns: (row, warning) => warning.cid === row.cid,
  columns: [...TRAFFIC, ["Subs", (row) => row.subscriptions, count], SHARD],
};

/** @type {Table<Link>} */
const LINKS = {
  title: "Leaves, routes and gateways",
  nothing: "No other server is linked.",
  source: (frame) => frame.links,
  names: (row) => [row.name, row.kind, unlessGlobal(row.account)],
  details: (row) => `${row.kind}z`,
  concerns: (row, warning) => warning.cid === row.cid,
  columns: [...TRAFFIC, ["RTT", (row) => row.round_trip, seconds], SHARD],
};

/** @type {Table<Stream>} */
const STREAMS = {
  title: "Streams",
  nothing: "No stream lives here.",
  source: (frame) => (frame.server.has_jetstream ? frame.streams : null),
  names: (row) => [row.name, unlessGlobal(row.account), role(row)],
  details: (row) => `jsz?acc=${encodeURIComponent(row.account)}&streams=true&config=true`,
  concerns: (row, { account, stream }) => account === row.account && stream === row.name,
  columns: [
    ["Stored/s", (row) => row.stored, count],
    ["Messages", (row) => row.messages, count],
    ["Size", (row) => row.bytes, bytes],
    ["Consumers", (row) => row.consumers, count],
    SHARD,
  ],
};

/** @type {Table<Consumer>} */
const CONSUMERS = {
  title: "Consumers",
  nothing: "No consumer lives here.",
  source: (frame) => (frame.server.has_jetstream ? frame.consumers : null),
  names: (row) => [row.name, row.stream, unlessGlobal(row.account), role(row)],
  details: (row) => `jsz?acc=${encodeURIComponent(row.account)}&consumers=true`,
  concerns: (row, { account, stream, consumer }) =>
    account === row.account && stream === row.stream && consumer === row.name,
  columns: [
    ["Delivered/s", (row) => row.delivered, count],
    ["Undelivered", (row) => row.pending, count],
    ["Unacked", (row) => row.ack_pending, count],
    ["Redelivered", (row) => row.redelivered, count],
  ],
};

/**
 * @template Row
 * @param {Table<Row>} definition
 */
function addTable({ title, nothing, source, names, details, concerns, columns }) {
  const panel = add(byId("tables"), "section", "panel");
  const extent = add(add(panel, "h2", "", title), "small");
  const [table, empty] = [add(panel, "table"), add(panel, "p", "empty", nothing)];
  const [head, body] = [add(add(table, "thead"), "tr"), add(table, "tbody")];
  add(head, "th", "", "Name");
  for (const [heading, , format] of columns) {
    add(head, "th", format === bytes || format === seconds ? "wide" : "", heading);
  }

  const rows = list(body, () => {
    const line = add(body, "tr");
    const first = add(line, "td");
    const [name, aside] = [add(first, "a"), add(first, "small")];
    const cells = columns.map(() => add(line, "td"));
    return (/** @type {[Row, Frame]} */ [row, frame]) => {
      const [own, ...others] = names(row);
      write(name, own);
      name.href = new URL(`../${details(row)}`, import.meta.url).href;
      write(aside, others.filter(Boolean).join(" · "));
      first.title = `${own}\n${aside.textContent}`;
      line.classList.toggle("warned", frame.warnings.some((warning) => concerns(row, warning)));
      columns.forEach(([heading, figure, format], at) => {
        const value = frame.has_rates || !heading.endsWith("/s") ? figure(row) : null;
        write(cells[at], value === null ? NONE : format(value));
        cells[at].classList.toggle("zero", !value && format !== String);
      });
    };
  });

  return (/** @type {Frame} */ frame) => {
    const busiest = source(frame);
    panel.hidden = !busiest;
    if (!busiest) return;
    const shown = busiest.rows.length;
    write(extent, busiest.total > shown ? `the busiest ${shown} of ${count(busiest.total)}` : "");
    [table.hidden, empty.hidden] = [shown === 0, shown > 0];
    rows(busiest.rows.map((row) => [row, frame]));
  };
}

const tables = [addTable(CLIENTS), addTable(LINKS), addTable(STREAMS), addTable(CONSUMERS)];

/** @param {Frame} frame */
export function showTables(frame) {
  tables.forEach((show) => show(frame));
}
