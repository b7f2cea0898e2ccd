"""Encodes rows as JSON for some seconds."""

import json
import sys
import time


def row(number: int) -> dict[str, object]:
    return {"id": number, "name": str(number)}


def respond(count: int) -> int:
    return len(json.dumps([row(number) for number in range(count)]))


end = time.monotonic() + int(sys.argv[1])
while time.monotonic() < end:
    respond(2000)
