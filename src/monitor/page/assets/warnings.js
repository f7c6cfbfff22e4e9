// The warnings, a row for each kind.

/** @import { Frame, Warning } from "./frame.js" */

import { add, byId, list, write } from "./text.js";

/** @type {Record<string, string>} */
const TITLES = {
  unhealthy: "Unhealthy",
  peer_offline: "Peer offline",
  link_missing: "Link missing",
  frequent_elections: "Frequent elections",
  descriptors_low: "Descriptors low",
  near_max_pending: "Near max_pending",
  consumer_stalled: "Consumer stalled",
  stream_without_consumers: "Stream without consumers",
  stream_held_back: "Stream held back",
  hot_shard: "Hot shard",
  no_interest: "No interest",
};
const GRAVE = ["unhealthy", "peer_offline", "link_missing"];
const LINES_MAX = 3;

const calm = add(byId("warnings"), "p", "calm", "No warnings");
const all = add(byId("warnings"), "div");

const rows = list(all, () => {
  const row = add(all, "article", "warning");
  const [title, middle, advice] = [add(row, "h2"), add(row, "div"), add(row, "p", "advice")];
  const [summaries, subjects, more] = [add(middle, "div"), add(middle, "div", "subjects"), add(middle, "a")];
  more.href = new URL("../warnz", import.meta.url).href;
  const lines = list(summaries, () => write.bind(null, add(summaries, "p", "summary")));
  const samples = list(subjects, () => {
    const code = add(subjects, "code");
    const [subject, account] = [add(code, "span"), add(code, "small")];
    return (/** @type {{ account: string, subject: string }} */ sample) => {
      write(subject, sample.subject);
      write(account, sample.account);
      account.hidden = sample.account === "$G";
    };
  });

  return (/** @type {{ listed: Warning[], total: number }} */ { listed, total }) => {
    const [first] = listed;
    row.classList.toggle("grave", GRAVE.includes(first.kind));
    write(title, TITLES[first.kind] ?? first.kind);
    write(advice, first.advice);
    lines(listed.slice(0, LINES_MAX).map(({ summary }) => summary));
    samples(first.subjects ?? []);
    subjects.hidden = !first.subjects;
    write(more, `and ${total - LINES_MAX} more`);
    more.hidden = total <= LINES_MAX;
  };
});

/** @param {Frame} frame */
export function showWarnings({ warnings, counts }) {
  calm.hidden = warnings.length > 0;
  const kinds = [...new Set(warnings.map(({ kind }) => kind))];
  rows(kinds.map((kind) => ({ listed: warnings.filter((it) => it.kind === kind), total: counts[kind] })));
}
