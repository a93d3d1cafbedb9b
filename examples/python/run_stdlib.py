"""Does what run.py does with the standard library alone, by speaking NATS's text protocol.

    AIRLOCK_URL=nats://NAME:TOKEN@HOST:PORT python3 run_stdlib.py 'ls -l'

It has no TLS and does not reconnect.
"""

import json
import os
import socket
import sys
import uuid
from typing import Any
from urllib.parse import urlsplit


class Airlock:
    """One agent's connection, for one request at a time."""

    def __init__(self, address: str) -> None:
        url = urlsplit(address)
        self.name = url.username
        # Airlock answers only into the agent's own inbox.
        self.inbox = f"_INBOX_{self.name}.{uuid.uuid4().hex}"
        self.socket = socket.create_connection((url.hostname, url.port or 4222), timeout=45)
        self.reader = self.socket.makefile("rb")
        self.reader.readline()  # the server's INFO
        login = json.dumps({"user": self.name, "pass": url.password, "verbose": False})
        self.socket.sendall(f"CONNECT {login}\r\nSUB {self.inbox} 1\r\n".encode())

    def ask(self, subject: str, **body: str) -> dict[str, Any]:
        data = json.dumps({**body, "wait": "30s"}).encode()
        self.socket.sendall(f"PUB {subject} {self.inbox} {len(data)}\r\n".encode() + data + b"\r\n")
        for line in self.reader:
            if line.startswith(b"PING"):
                self.socket.sendall(b"PONG\r\n")
            elif line.startswith(b"-ERR"):
                raise ConnectionError(line.decode().strip())
            elif line.startswith(b"MSG"):
                result: dict[str, Any] = json.loads(self.reader.read(int(line.split()[-1])))
                print(f"{result['status']}: {result['message']}", file=sys.stderr)
                return result
        raise ConnectionError("NATS closed the connection")


def main() -> int:
    if len(sys.argv) != 2 or "AIRLOCK_URL" not in os.environ:
        print(__doc__, file=sys.stderr)
        return 2
    airlock = Airlock(os.environ["AIRLOCK_URL"])
    result = airlock.ask(f"airlock.v1.run.{airlock.name}", command=sys.argv[1], reason="The Python example")
    while result["status"] in ("queued", "running", "awaiting_approval"):
        result = airlock.ask(f"airlock.v1.job.{airlock.name}.wait", id=result["id"])
    sys.stdout.write(result["stdout"])
    sys.stderr.write(result["stderr"])
    return int(result["exit_code"]) if result["status"] == "completed" else 125


if __name__ == "__main__":
    sys.exit(main())
