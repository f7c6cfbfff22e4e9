// Exercises @nats-io/jetstream, kv and obj against the server at the URL given, and prints the name
// of each check that passes.

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { jetstream } = require("@nats-io/jetstream");
const { Kvm } = require("@nats-io/kv");
const { Objm } = require("@nats-io/obj");
const { connect } = require("@nats-io/transport-node");

const timeout = 30_000;
const replicas = Number(process.env.REPLICAS ?? 1);

const numbers = (count) => Array.from({ length: count }, (_, n) => String(n).padStart(3, "0"));

async function collect(iterable) {
  const items = [];
  for await (const item of await iterable) items.push(item);
  return items;
}

// Makes a stream whose subject is its name, and publishes numbers to it all at once.
async function filled(js, name, count) {
  const manager = await js.jetstreamManager();
  await manager.streams.add({ name, subjects: [name], num_replicas: replicas });
  const acks = await Promise.all(numbers(count).map((number) => js.publish(name, number)));
  acks.forEach((ack, index) => assert.equal(ack.seq, index + 1));
  return manager;
}

// Hands `count` messages to `handle`, and returns their texts.
async function consume(consumer, count, handle) {
  const texts = [];
  for await (const message of await consumer.consume()) {
    await handle(message);
    if (texts.push(message.string()) === count) break;
  }
  return texts;
}

// Each check gets two connections, so that its messages cross shards.
const checks = {
  async streams(a, b) {
    const [{ streams }, other] = [await filled(a, "managed", 10), await b.jetstreamManager()];
    assert.equal((await other.streams.update("managed", { max_msgs: 8 })).state.first_seq, 3);
    assert.equal(await other.streams.find("managed"), "managed");
    assert.equal((await streams.getMessage("managed", { seq: 5 })).string(), "004");
    assert.ok(await streams.deleteMessage("managed", 5));
    assert.equal(await streams.getMessage("managed", { seq: 5 }), null);
    assert.equal((await streams.purge("managed", { keep: 2 })).purged, 5);
    assert.equal((await collect(other.streams.list()))[0].state.first_seq, 9);
    assert.equal((await other.getAccountInfo()).streams, 1);
    assert.ok(await other.streams.delete("managed"));
    await assert.rejects(streams.info("managed"), { name: "StreamNotFoundError" });
  },

  async publish(a, b) {
    await filled(a, "published", 500);
    for (const duplicate of [false, true]) {
      const ack = await b.publish("published", "", { msgID: "once" });
      assert.deepEqual(ack, { stream: "published", seq: 501, duplicate });
    }
    const stale = b.publish("published", "", { expect: { lastSequence: 7 } });
    await assert.rejects(stale, { code: 10071 });
  },

  async "pull consumer"(a, b) {
    const { consumers } = await filled(a, "pulled", 300);
    await consumers.add("pulled", { durable_name: "worker", ack_policy: "explicit" });
    const consumer = await b.consumers.get("pulled", "worker");
    (await consumer.next()).nak();
    const texts = await consume(consumer, 300, async (message) => {
      assert.equal(message.redelivered, message.seq === 1);
      assert.ok(await message.ackAck({ timeout }));
    });
    assert.deepEqual(texts.sort(), numbers(300));
    assert.equal((await consumer.info()).ack_floor.stream_seq, 300);
  },

  async "push consumer"(a, b) {
    const { consumers } = await filled(a, "pushed", 300);
    await consumers.add("pushed", {
      durable_name: "listener",
      ack_policy: "explicit",
      deliver_subject: "deliveries",
      max_ack_pending: 20,
    });
    const consumer = await b.consumers.getPushConsumer("pushed", "listener");
    const texts = await consume(consumer, 300, (message) => message.ackAck({ timeout }));
    assert.deepEqual(texts, numbers(300));
    assert.equal((await consumer.info()).ack_floor.stream_seq, 300);
  },

  async "ordered consumer"(a, b) {
    await filled(a, "ordered", 1000);
    const consumer = await b.consumers.get("ordered", { opt_start_seq: 101 });
    const texts = await consume(consumer, 900, ({ info, seq }) => {
      assert.equal(info.pending, 1000 - seq);
    });
    assert.deepEqual(texts, numbers(1000).slice(100));
  },

  async "key-value"(a, b) {
    const writer = await new Kvm(a).create("settings", { history: 3, replicas });
    const reader = await new Kvm(b).open("settings");
    const history = () => collect(reader.history({ key: "colour" }));
    for (const value of numbers(5)) await writer.put("colour", value);
    assert.deepEqual((await history()).map((it) => it.string()), numbers(5).slice(2));
    await assert.rejects(writer.create("colour", ""), { code: 10071 });
    await assert.rejects(writer.update("colour", "", 4), { code: 10071 });
    assert.equal(await writer.update("colour", "red", 5), 6);
    assert.equal((await reader.get("colour")).string(), "red");

    await writer.create("size", "9");
    assert.deepEqual(await collect(reader.keys()), ["colour", "size"]);
    await writer.delete("size");
    assert.deepEqual(await collect(reader.keys()), ["colour"]);
    await writer.purge("colour");
    assert.deepEqual((await history()).map((it) => it.operation), ["PURGE"]);
    assert.ok(await writer.destroy());
  },

  async "key-value watch"(a, b) {
    const writer = await new Kvm(a).create("watched", { history: 5, replicas });
    await writer.put("in.x", "old");
    await writer.put("in.x", "current");
    const watcher = await (await new Kvm(b).open("watched")).watch({ key: "in.*" });
    const updates = watcher[Symbol.asyncIterator]();
    const next = async () => (await updates.next()).value;
    assert.equal((await next()).string(), "current");
    await writer.put("out.x", "unseen");
    await writer.put("in.y", "new");
    await writer.delete("in.x");
    assert.equal((await next()).key, "in.y");
    assert.equal((await next()).operation, "DEL");
    watcher.stop();
  },

  async "bucket TTL"(a) {
    const bucket = await new Kvm(a).create("fleeting", { ttl: 200, replicas });
    assert.equal(await bucket.put("key", "value"), 1);
    while ((await bucket.get("key")) !== null) await sleep(20);
    assert.equal(await bucket.create("key", "again"), 2);

    const marked = await new Kvm(a).create("marked", { markerTTL: 3_600_000, replicas });
    assert.equal(await marked.create("lease", "value", "1s"), 1);
    while ((await marked.get("lease"))?.operation !== "PURGE") await sleep(20);
    assert.equal(await marked.create("lease", "again"), 3);
  },

  async "object store"(a, b) {
    const writer = await new Objm(a).create("files", { replicas });
    const reader = await new Objm(b).open("files");
    const large = Buffer.alloc(10 << 20, Uint8Array.from({ length: 251 }, (_, n) => n));
    await writer.putBlob({ name: "large" }, Buffer.from("to be replaced"));
    await writer.putBlob({ name: "large" }, large);
    assert.equal(Buffer.compare(await reader.getBlob("large"), large), 0);
    assert.deepEqual((await reader.list()).map((it) => it.size), [large.length]);
    await writer.delete("large");
    assert.equal(await reader.getBlob("large"), null);
    assert.ok((await reader.status()).size < 1000);
  },
};

async function main(url) {
  const options = { servers: url, reconnect: false, timeout };
  for (const [name, check] of Object.entries(checks)) {
    const clients = [await connect(options), await connect(options)];
    await check(...clients.map((client) => jetstream(client, { timeout })));
    for (const client of clients) {
      await client.close();
      assert.ifError(await client.closed());
    }
    console.log(name);
  }
}

main(process.argv[2]);
