"""Runs one command through Airlock with nats-py, and waits for the reviewer if it is held.

    pip install nats-py
    AIRLOCK_URL=nats://NAME:TOKEN@HOST:PORT python3 run.py 'ls -l'
"""

import asyncio
import json
import os
import sys
from typing import Any
from urllib.parse import urlsplit

import nats


async def run(address: str, command: str) -> dict[str, Any]:
    name = urlsplit(address).username
    # Airlock answers only into the agent's own inbox.
    nc = await nats.connect(address, inbox_prefix=f"_INBOX_{name}".encode())

    async def ask(subject: str, **body: str) -> dict[str, Any]:
        reply = await nc.request(subject, json.dumps({**body, "wait": "30s"}).encode(), timeout=45)
        result: dict[str, Any] = json.loads(reply.data)
        print(f"{result['status']}: {result['message']}", file=sys.stderr)
        return result

    try:
        result = await ask(f"airlock.v1.run.{name}", command=command, reason="The Python example")
        while result["status"] in ("queued", "running", "awaiting_approval"):
            result = await ask(f"airlock.v1.job.{name}.wait", id=result["id"])
        return result
    finally:
        await nc.close()


def main() -> int:
    if len(sys.argv) != 2 or "AIRLOCK_URL" not in os.environ:
        print(__doc__, file=sys.stderr)
        return 2
    result = asyncio.run(run(os.environ["AIRLOCK_URL"], sys.argv[1]))
    sys.stdout.write(result["stdout"])
    sys.stderr.write(result["stderr"])
    return int(result["exit_code"]) if result["status"] == "completed" else 125


if __name__ == "__main__":
    sys.exit(main())
