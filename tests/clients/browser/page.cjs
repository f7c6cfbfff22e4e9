// Runs in the browser.

const nats = require("@nats-io/nats-core");

const timeout = 60_000;

function expect(actual, expected) {
  if (actual !== expected) throw new Error(`${actual}`.slice(0, 200) + " was not expected");
}

async function collect(subscription) {
  const messages = [];
  for await (const message of subscription) messages.push(message);
  return messages;
}

// `payloads` go from one connection to another, and must come whole and in order.
async function carry(reader, writer, payloads) {
  const arrived = collect(reader.subscribe("news", { max: payloads.length }));
  await reader.flush();
  for (const payload of payloads) writer.publish("news", payload);
  expect((await arrived).map((it) => it.data).join("|"), payloads.join("|"));
}

const checks = {
  async "publish and subscribe"(a, b) {
    const encoder = new globalThis.TextEncoder();
    await carry(a, b, Array.from({ length: 2000 }, (_, n) => encoder.encode(`number ${n}`)));
  },

  async "large payloads"(a, b) {
    const noise = globalThis.crypto.getRandomValues(new Uint8Array(65_536));
    const regular = Uint8Array.from({ length: a.info.max_payload }, (_, n) => n % 251);
    await carry(a, b, [noise, regular, new Uint8Array(0)]);
  },

  async "request with headers"(a, b) {
    const callback = (_, request) => request.respond(request.headers.get("Name") + request.string());
    a.subscribe("greet", { callback });
    await a.flush();
    const headers = nats.headers();
    headers.set("Name", "midge");
    expect((await b.request("greet", "!", { headers, timeout })).string(), "midge!");
  },

  async "no responders"(a) {
    const error = await a.request("nobody", "", { timeout }).catch((error) => error);
    expect(error.isNoResponders(), true);
  },
};

// What a bare socket agrees on, and how the browser sees its close.
function probe(url) {
  return new Promise((resolve) => {
    const socket = new globalThis.WebSocket(url);
    socket.onmessage = () => socket.close(4000, "done");
    socket.onclose = ({ code, wasClean }) =>
      resolve([`extension: ${socket.extensions.split(";")[0]}`, `close: ${code} ${wasClean}`]);
  });
}

async function run(url) {
  const lines = await probe(url);
  for (const [name, check] of Object.entries(checks)) {
    const connect = () => nats.wsconnect({ servers: url, reconnect: false, timeout });
    const clients = [await connect(), await connect()];
    await check(...clients);
    for (const client of clients) await client.drain();
    lines.push(name);
  }
  return lines;
}

module.exports = { run };
