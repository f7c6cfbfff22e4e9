"""Exercises JetStream through nats-py against the server at the URL given.

Prints the name of each check that passes.
"""

import asyncio
import os
import sys

from nats.js import api, errors

from client import PATIENCE, numbers, run

REPLICAS = int(os.environ.get("REPLICAS", "1"))


async def fails(call, kind):
    try:
        result = await call
    except kind as error:
        return error
    raise AssertionError(f"got {result}, not {kind}")


async def filled(js, name, count):
    """Makes a stream whose subject is its name, and publishes numbers to it all at once."""
    info = await js.add_stream(name=name, num_replicas=REPLICAS)
    acks = [await js.publish_async(name, number) for number in numbers(count)]
    assert [(await ack).seq for ack in acks] == list(range(1, count + 1))
    return info


async def streams(a, b):
    config = (await filled(a, "managed", 10)).config
    assert (await b.update_stream(config, max_msgs=8)).state.first_seq == 3
    assert await b.find_stream_name_by_subject("managed") == "managed"
    assert (await a.get_msg("managed", 5)).data == b"004"
    assert await a.delete_msg("managed", 5)
    await fails(a.get_msg("managed", 5), errors.NotFoundError)
    assert await a.purge_stream("managed", keep=2)
    assert [info.state.first_seq for info in await b.streams_info()] == [9]
    assert (await b.account_info()).streams == 1
    assert await b.delete_stream("managed")
    await fails(a.stream_info("managed"), errors.NotFoundError)


async def publish(a, b):
    await filled(a, "published", 500)
    for duplicate in (False, True):
        ack = await b.publish("published", headers={"Nats-Msg-Id": "once"})
        assert (ack.seq, bool(ack.duplicate)) == (501, duplicate)
    stale = b.publish("published", headers={"Nats-Expected-Last-Sequence": "7"})
    assert (await fails(stale, errors.APIError)).err_code == 10071
    await fails(b.publish("nowhere"), errors.NoStreamResponseError)


async def pull_consumer(a, b):
    await filled(a, "pulled", 300)
    subscription = await b.pull_subscribe("pulled", "worker")
    await (await subscription.fetch(1, PATIENCE))[0].nak()
    got = []
    while len(got) < 300:
        for message in await subscription.fetch(min(50, 300 - len(got)), PATIENCE):
            assert (message.metadata.num_delivered > 1) == (message.data == b"000")
            got.append(message.data)
            await message.ack_sync(PATIENCE)
    assert sorted(got) == numbers(300)
    assert (await subscription.consumer_info()).ack_floor.stream_seq == 300
    await fails(subscription.fetch(1, 0.2), asyncio.TimeoutError)


async def push_consumer(a, b):
    await filled(a, "pushed", 300)
    config = api.ConsumerConfig(max_ack_pending=20)
    subscription = await b.subscribe("pushed", durable="listener", config=config)
    for number in numbers(300):
        message = await subscription.next_msg(PATIENCE)
        assert message.data == number
        await message.ack_sync(PATIENCE)
    info = await subscription.consumer_info()
    assert (info.ack_floor.stream_seq, info.push_bound) == (300, True)


async def ordered_consumer(a, b):
    await filled(a, "ordered", 1000)
    subscription = await b.subscribe("ordered", ordered_consumer=True)
    for index, number in enumerate(numbers(1000)):
        message = await subscription.next_msg(PATIENCE)
        assert (message.data, message.metadata.num_pending) == (number, 999 - index)


async def scanned(context, scan, *arguments):
    """nats-py takes a bucket for empty if a consumer's info overtakes its first delivery.

    On nats-server it can. midge sends the two in order, and so gets no second try.
    """
    for _ in range(0 if "midge_version" in context._nc._server_info else 20):
        try:
            return await scan(*arguments)
        except errors.NoKeysError:
            pass
    return await scan(*arguments)


async def first_update(bucket, keys):
    watcher = await bucket.watch(keys)
    entry = await watcher.updates(PATIENCE)
    if entry is None:
        await watcher.stop()
        raise errors.NoKeysError
    return watcher, entry


async def key_value(a, b):
    writer = await a.create_key_value(bucket="settings", history=3, replicas=REPLICAS)
    reader = await b.key_value("settings")
    for value in numbers(5):
        await writer.put("colour", value)
    history = await scanned(b, reader.history, "colour")
    assert [entry.value for entry in history] == numbers(5)[2:]
    await fails(writer.create("colour", b""), errors.KeyWrongLastSequenceError)
    await fails(writer.update("colour", b"", last=4), errors.KeyWrongLastSequenceError)
    assert await writer.update("colour", b"red", last=5) == 6
    assert (await reader.get("colour")).value == b"red"

    await writer.create("size", b"9")
    assert await scanned(b, reader.keys) == ["colour", "size"]
    await writer.delete("size")
    assert await scanned(b, reader.keys) == ["colour"]
    await writer.purge("colour")
    assert [entry.operation for entry in await scanned(b, reader.history, "colour")] == ["PURGE"]
    await fails(reader.get("colour"), errors.KeyNotFoundError)
    assert await a.delete_key_value("settings")


async def watch(a, b):
    writer = await a.create_key_value(bucket="watched", history=5, replicas=REPLICAS)
    await writer.put("in.x", b"old")
    await writer.put("in.x", b"current")
    watcher, entry = await scanned(b, first_update, await b.key_value("watched"), "in.*")
    assert entry.value == b"current"
    assert await watcher.updates(PATIENCE) is None
    await writer.put("out.x", b"unseen")
    await writer.put("in.y", b"new")
    await writer.delete("in.x")
    assert (await watcher.updates(PATIENCE)).key == "in.y"
    assert (await watcher.updates(PATIENCE)).operation == "DEL"
    await watcher.stop()


async def bucket_ttl(a, _):
    fleeting = await a.create_key_value(bucket="fleeting", ttl=0.2, replicas=REPLICAS)
    assert await fleeting.put("key", b"value") == 1
    while (await fleeting.status()).values > 0:
        await asyncio.sleep(0.02)
    assert await fleeting.create("key", b"again") == 2

    lasting = await a.create_key_value(bucket="lasting", replicas=REPLICAS)
    await lasting.put("stays", b"value")
    await lasting.create("goes", b"value", msg_ttl=1)
    while (await lasting.status()).values > 1:
        await asyncio.sleep(0.02)
    assert await scanned(a, lasting.keys) == ["stays"]


async def object_store(a, b):
    writer = await a.create_object_store("files", replicas=REPLICAS)
    reader = await b.object_store("files")
    large = bytes(range(251)) * 40_000
    await writer.put("large", b"to be replaced")
    await writer.put("large", large)
    assert (await reader.get("large")).data == large
    assert [info.size for info in await reader.list()] == [len(large)]
    await writer.delete("large")
    await fails(reader.get("large"), errors.ObjectNotFoundError)
    assert (await reader.status()).size < 1000


# Each check gets two connections, so that its messages cross shards.
CHECKS = {
    "streams": streams,
    "publish": publish,
    "pull consumer": pull_consumer,
    "push consumer": push_consumer,
    "ordered consumer": ordered_consumer,
    "key-value": key_value,
    "key-value watch": watch,
    "bucket TTL": bucket_ttl,
    "object store": object_store,
}


if __name__ == "__main__":
    asyncio.run(run(CHECKS, sys.argv[1], 2, lambda client: client.jetstream(timeout=PATIENCE)))
