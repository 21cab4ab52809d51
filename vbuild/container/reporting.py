"""How a step reports: with events under `vbuild build`, and in plain text otherwise."""

from __future__ import annotations

import os
import sys

from vbuild.common.protocol import events
from vbuild.common.protocol.settings import MOUNT, SEND_EVENTS
from vbuild.container.secrets import redactor

_channel: int | None = None


class StepError(Exception):
    """A step's failure. The first line says what went wrong, and any others say what to do."""


def open_channel() -> None:
    """Reserve stderr for events. From here on, all other output goes to stdout."""
    global _channel
    if (MOUNT / SEND_EVENTS).exists():
        _channel = os.dup(2)
        os.dup2(1, 2)


def reports_to_vbuild() -> bool:
    return _channel is not None


def send(event: events.Event) -> None:
    if _channel is None:
        if not isinstance(event, (events.SlotsHeld, events.Measurement)):
            print(f"vbuild: {event.describe()}", flush=True)
        return
    sys.stdout.flush()
    data = events.encode(event, redactor())
    while data:
        data = data[os.write(_channel, data) :]


def warn(text: str) -> None:
    send(events.StepWarning(text))
