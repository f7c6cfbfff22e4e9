"""Checks a server with Paho. Usage: client.py PORT tcp|websockets 4|5"""

import queue
import socket
import sys
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PATIENCE = 60
PORT, TRANSPORT, VERSION = int(sys.argv[1]), sys.argv[2], MQTTProtocolVersion(int(sys.argv[3]))


class Device:
    """A client whose calls wait for their answers."""

    def __init__(self, will: str | None = None) -> None:
        self.answers: queue.Queue[Any] = queue.Queue()
        self.messages: queue.Queue[MQTTMessage] = queue.Queue()
        self.client = Client(
            CallbackAPIVersion.VERSION2,
            protocol=VERSION,
            transport="websockets" if TRANSPORT == "websockets" else "tcp",
            reconnect_on_failure=False,
        )
        self.client.on_connect = lambda *args: self.answers.put(args[3])
        self.client.on_subscribe = lambda *args: self.answers.put(args[3][0])
        self.client.on_message = lambda *args: self.messages.put(args[2])
        if will:
            self.client.will_set(will, "gone", qos=1)
        self.client.connect("127.0.0.1", PORT, keepalive=600)
        self.client.loop_start()
        assert self.answers.get(timeout=PATIENCE) == 0

    def subscribe(self, topic: str, qos: int) -> None:
        self.client.subscribe(topic, qos)
        assert self.answers.get(timeout=PATIENCE) == qos

    def publish(self, topic: str, payload: str, **options: Any) -> None:
        receipt = self.client.publish(topic, payload, **options)
        receipt.wait_for_publish(PATIENCE)
        assert receipt.is_published()

    def next(self) -> MQTTMessage:
        return self.messages.get(timeout=PATIENCE)


def every_qos(root: str) -> None:
    reader, writer = Device(), Device()
    for granted in range(3):
        reader.subscribe(f"{root}/{granted}", granted)
        for qos in range(3):
            for number in range(3):
                writer.publish(f"{root}/{granted}", f"{qos}-{number}", qos=qos)
            for number in range(3):
                message = reader.next()
                expected = (f"{qos}-{number}".encode(), min(qos, granted))
                assert (message.payload, message.qos) == expected, (message.payload, message.qos)


def retained(root: str) -> None:
    Device().publish(f"{root}/a/b", "kept", qos=1, retain=True)
    reader = Device()
    reader.subscribe(f"{root}/#", 1)
    message = reader.next()
    assert (message.topic, message.payload, message.retain) == (f"{root}/a/b", b"kept", True)


def will(root: str) -> None:
    reader = Device()
    reader.subscribe(root, 1)
    link: Any = Device(will=root).client.socket()
    getattr(link, "_socket", link).shutdown(socket.SHUT_RDWR)
    assert reader.next().payload == b"gone"


def properties(root: str) -> None:
    sent: Any = Properties(PacketTypes.PUBLISH)
    sent.ResponseTopic = "answers/here"
    sent.CorrelationData = bytes(range(256))
    sent.ContentType = "text/plain; charset=utf-8"
    sent.PayloadFormatIndicator = 1
    sent.UserProperty = [("unit", "°C"), ("Nats-Rollup", "all"), ("a b", " c"), ("unit", "K")]
    reader, writer = Device(), Device()
    reader.subscribe(root, 2)
    for qos in range(3):
        writer.publish(root, "21", qos=qos, properties=sent)
        received: Any = reader.next().properties
        assert received.json() == sent.json(), received


checks = [every_qos, retained, will] + [properties] * (VERSION == MQTTProtocolVersion.MQTTv5)
for check in checks:
    check(f"{TRANSPORT}/{VERSION.value}/{check.__name__}")
    print(check.__name__)
