// Exercises core NATS through @nats-io/transport-node against the server at the URL given, and
// prints the name of each check that passes. CommonJS, since only `require` heeds NODE_PATH.

const assert = require("node:assert/strict");
const nats = require("@nats-io/transport-node");

const timeout = 30_000;

const numbers = (count) => Array.from({ length: count }, (_, n) => String(n).padStart(3, "0"));
const texts = (messages) => messages.map((message) => message.string());

async function flush(...clients) {
  for (const client of clients) await client.flush();
}

// Returns an array that fills as messages arrive.
async function subscribe(client, subject, options = {}) {
  const messages = [];
  const callback = (error, message) => {
    assert.ifError(error);
    messages.push(message);
  };
  client.subscribe(subject, { ...options, callback });
  await client.flush();
  return messages;
}

function publish(client, subject, payloads) {
  for (const payload of payloads) client.publish(subject, payload);
}

// Each check gets three connections, so that its messages cross shards.
const checks = {
  async "publish and subscribe"(a, b, c) {
    const inboxes = [await subscribe(a, "news"), await subscribe(b, "news")];
    publish(c, "news", numbers(500));
    await flush(c, a, b);
    for (const inbox of inboxes) assert.deepEqual(texts(inbox), numbers(500));
  },

  async wildcards(a, b, c) {
    const [star, tail] = [await subscribe(a, "w.*.end"), await subscribe(b, "w.>")];
    for (const subject of ["w", "w.x", "w.x.end", "w.x.y.end"]) c.publish(subject, subject);
    await flush(c, a, b);
    assert.deepEqual(texts(star), ["w.x.end"]);
    assert.deepEqual(texts(tail), ["w.x", "w.x.end", "w.x.y.end"]);
  },

  async "queue groups"(a, b, c) {
    const one = await subscribe(a, "jobs", { queue: "workers" });
    const other = await subscribe(b, "jobs", { queue: "workers" });
    publish(c, "jobs", numbers(200));
    await flush(c, a, b);
    assert.ok(one.length > 0 && other.length > 0);
    assert.deepEqual(texts([...one, ...other]).sort(), numbers(200));
  },

  async headers(a, b) {
    const inbox = await subscribe(a, "headed");
    const headers = nats.headers();
    headers.append("Colour", "red");
    headers.append("Colour", "green");
    b.publish("headed", "body", { headers });
    await flush(b, a);
    assert.deepEqual(texts(inbox), ["body"]);
    assert.deepEqual(inbox[0].headers.values("Colour"), ["red", "green"]);
  },

  async "request and reply"(a, b) {
    a.subscribe("echo", { callback: (_, request) => request.respond(`re: ${request.string()}`) });
    await flush(a);
    for (const number of numbers(100)) {
      assert.equal((await b.request("echo", number, { timeout })).string(), `re: ${number}`);
    }
  },

  async "no responders"(a) {
    await assert.rejects(a.request("nobody", "", { timeout }), (error) => error.isNoResponders());
  },

  async "auto-unsubscribe"(a, b) {
    const inbox = await subscribe(a, "limited", { max: 3 });
    publish(b, "limited", numbers(10));
    await flush(b, a);
    assert.deepEqual(texts(inbox), numbers(3));
    // The library drops a surplus by itself, so ask what came over the wire.
    assert.equal(a.stats().inMsgs, 3);
  },

  async "large payload"(a, b) {
    const inbox = await subscribe(a, "large");
    assert.equal(b.info.max_payload, 1 << 20);
    const payload = Uint8Array.from({ length: b.info.max_payload }, (_, n) => n % 251);
    b.publish("large", payload);
    await flush(b, a);
    assert.equal(Buffer.compare(inbox[0].data, payload), 0);
  },

  async drain(a, b) {
    const inbox = await subscribe(a, "drained");
    publish(b, "drained", numbers(500));
    await flush(b);
    await a.drain();
    assert.ok(a.isClosed());
    assert.deepEqual(texts(inbox), numbers(500));
  },
};

async function main(url) {
  const connect = () => nats.connect({ servers: url, reconnect: false, timeout });
  for (const [name, check] of Object.entries(checks)) {
    const clients = [await connect(), await connect(), await connect()];
    await check(...clients);
    for (const client of clients) {
      await client.close();
      assert.ifError(await client.closed());
    }
    console.log(name);
  }
}

main(process.argv[2]);
