"""Exercises core NATS through nats-py against the server at the URL given.

Prints the name of each check that passes.
"""

import asyncio
import sys

import nats
from nats.errors import NoRespondersError

PATIENCE = 30


def numbers(count):
    return [b"%03d" % number for number in range(count)]


async def sync(*clients):
    """Makes a round trip for each client in turn."""
    for client in clients:
        # The library's PING overtakes what it has buffered, so it takes a second to follow that.
        await client.flush(PATIENCE)
        await client.flush(PATIENCE)


async def subscribe(client, subject, **options):
    subscription = await client.subscribe(subject, **options)
    await sync(client)
    return subscription


async def publish(client, subject, payloads):
    for payload in payloads:
        await client.publish(subject, payload)


async def received(subscription):
    """Takes the payloads that have arrived so far."""
    count = subscription.pending_msgs
    return [(await subscription.next_msg(PATIENCE)).data for _ in range(count)]


async def publish_and_subscribe(a, b, c):
    subscriptions = [await subscribe(a, "news"), await subscribe(b, "news")]
    await publish(c, "news", numbers(500))
    await sync(c, a, b)
    for subscription in subscriptions:
        assert await received(subscription) == numbers(500)


async def wildcards(a, b, c):
    star, tail = await subscribe(a, "w.*.end"), await subscribe(b, "w.>")
    for subject in ["w", "w.x", "w.x.end", "w.x.y.end"]:
        await c.publish(subject, subject.encode())
    await sync(c, a, b)
    assert await received(star) == [b"w.x.end"]
    assert await received(tail) == [b"w.x", b"w.x.end", b"w.x.y.end"]


async def queue_groups(a, b, c):
    members = [await subscribe(client, "jobs", queue="workers") for client in (a, b)]
    await publish(c, "jobs", numbers(200))
    await sync(c, a, b)
    one, other = [await received(member) for member in members]
    assert one and other
    assert sorted(one + other) == numbers(200)


async def headers(a, b, _):
    subscription = await subscribe(a, "headed")
    sent = {"Colour": "red", "Size": "9"}
    await b.publish("headed", b"body", headers=sent)
    message = await subscription.next_msg(PATIENCE)
    assert (message.headers, message.data) == (sent, b"body")


async def request_and_reply(a, b, _):
    async def answer(request):
        await request.respond(b"re: " + request.data)

    await subscribe(a, "echo", cb=answer)
    for number in numbers(100):
        assert (await b.request("echo", number, PATIENCE)).data == b"re: " + number


async def no_responders(a, *_):
    try:
        reply = await a.request("nobody", b"", PATIENCE)
    except NoRespondersError:
        return
    raise AssertionError(f"got {reply}")


async def auto_unsubscribe(a, b, _):
    subscription = await subscribe(a, "limited")
    await subscription.unsubscribe(limit=3)
    await sync(a)
    await publish(b, "limited", numbers(10))
    await sync(b, a)
    assert await received(subscription) == numbers(3)
    # The library drops a surplus by itself, so ask what came over the wire.
    assert a.stats["in_msgs"] == 3


async def large_payload(a, b, _):
    subscription = await subscribe(a, "large")
    assert b.max_payload == 1 << 20
    payload = (bytes(range(251)) * 5000)[: b.max_payload]
    await b.publish("large", payload)
    assert (await subscription.next_msg(PATIENCE)).data == payload


async def drain(a, b, _):
    got = []

    async def keep(message):
        got.append(message.data)

    await subscribe(a, "drained", cb=keep)
    await publish(b, "drained", numbers(500))
    await sync(b)
    await a.drain()
    assert a.is_closed
    assert got == numbers(500)


# Each check gets three connections, so that its messages cross shards.
CHECKS = {
    "publish and subscribe": publish_and_subscribe,
    "wildcards": wildcards,
    "queue groups": queue_groups,
    "headers": headers,
    "request and reply": request_and_reply,
    "no responders": no_responders,
    "auto-unsubscribe": auto_unsubscribe,
    "large payload": large_payload,
    "drain": drain,
}


async def run(checks, url, connections, view=lambda client: client):
    """Gives each check new connections, as `view` shows them."""
    for name, check in checks.items():
        clients = [
            await nats.connect(url, allow_reconnect=False, connect_timeout=PATIENCE)
            for _ in range(connections)
        ]
        await check(*map(view, clients))
        for client in clients:
            assert client.last_error is None
            await client.close()
        print(name)


if __name__ == "__main__":
    asyncio.run(run(CHECKS, sys.argv[1], 3))
