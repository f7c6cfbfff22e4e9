"""Passes messages at QoS 1 and 2 while the server is killed. Usage: survivor.py PORT 4|5 KILLS

Each "flowing" asks for a kill. Messages are in flight until the last one has been noticed.
"""

import contextlib
import itertools
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PATIENCE = 60
WINDOW = 16
PORT, VERSION, KILLS = int(sys.argv[1]), MQTTProtocolVersion(int(sys.argv[2])), int(sys.argv[3])

changed = threading.Condition()
events: Counter[str] = Counter()
received: dict[int, Counter[int]] = {1: Counter(), 2: Counter()}


def note(event: str) -> None:
    with changed:
        events[event] += 1
        changed.notify_all()


def wait_for(holds: Callable[[], bool]) -> None:
    with changed:
        assert changed.wait_for(holds, PATIENCE), (events, received)


def take(_client: Client, _data: Any, message: MQTTMessage) -> None:
    with changed:
        received[message.qos][int(message.payload)] += 1
        changed.notify_all()


def await_server(*_: Any) -> None:
    """After an attempt to reconnect has failed, Paho publishes again what it had released."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", PORT)) as probe:
            probe.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")
            if probe.recv(4, socket.MSG_WAITALL) == b"\x20\x02\x00\x00":
                return
        time.sleep(0.05)


def connect(name: str) -> Client:
    is_v5 = VERSION == MQTTProtocolVersion.MQTTv5
    client = Client(
        CallbackAPIVersion.VERSION2, name, clean_session=None if is_v5 else False, protocol=VERSION
    )
    client.on_connect = lambda *args: note(
        f"{name} {'resumed' if args[2].session_present else 'new'}"
    )
    client.on_pre_connect = await_server
    client.on_subscribe = lambda *_: note("subscribed")
    client.on_message = take
    client.max_inflight_messages_set(0)
    client.reconnect_delay_set(1, 1)
    if is_v5:
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 3600
        client.connect("127.0.0.1", PORT, 600, clean_start=False, properties=properties)
    else:
        client.connect("127.0.0.1", PORT, 600)
    client.loop_start()
    wait_for(lambda: events[f"{name} new"] == 1)
    return client


def main() -> None:
    reader, writer = connect("reader"), connect("writer")
    reader.subscribe("t", 2)
    wait_for(lambda: events["subscribed"] == 1)
    numbers = itertools.count()

    def publish() -> int:
        number = next(numbers)
        wait_for(lambda: all(len(seen) > number - WINDOW for seen in received.values()))
        for qos in received:
            # Or the PUBLISH could overtake a CONNECT.
            wait_for(writer.is_connected)
            writer.publish("t", str(number), qos)
        return number

    for kill in range(1, KILLS + 1):
        for _ in range(3 * WINDOW):
            publish()
        print("flowing", flush=True)
        deadline = time.monotonic() + PATIENCE
        while min(events["reader resumed"], events["writer resumed"]) < kill:
            assert time.monotonic() < deadline, events
            publish()

    # A repeat of an earlier one would come before this.
    count = publish() + 1
    wait_for(lambda: all(len(seen) == count for seen in received.values()))
    assert sorted(received[1]) == list(range(count))
    assert sorted(received[2].elements()) == list(range(count))
    assert events["reader new"] == events["writer new"] == 1
    print("whole")


main()
