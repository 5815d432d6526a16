"""The agent `count`, as a NATS service. Start as many as you like: they share the work."""

import asyncio
import json
import os
from collections import Counter
from typing import Any
from urllib.request import Request, urlopen

import nats
from nats.aio.msg import Msg


def count(task: dict[str, Any]) -> str:
    words = Counter(task["message"].split())
    if not words:
        raise ValueError("there are no words")
    [(word, times)] = words.most_common(1)
    return json.dumps({"word": word, "times": times})


def work(body: bytes) -> bytes:
    task = json.loads(body)
    if "ref" in task:  # Too large for a message, so the daemon's HTTP API has it.
        url = os.environ.get("LATTICE_URL", "http://127.0.0.1:7420") + task["ref"]
        headers = {"Authorization": f"Bearer {os.environ['LATTICE_TOKEN']}"}
        with urlopen(Request(url, headers=headers), timeout=30) as response:
            task = json.load(response)
    return count(task).encode()


async def main() -> None:
    server = os.environ.get("NATS_URL", "nats://127.0.0.1:4222")
    client = await nats.connect(server, max_reconnect_attempts=-1)

    async def on_task(request: Msg) -> None:
        try:
            output = await asyncio.to_thread(work, request.data)
            headers = {"Lattice-Size": str(len(output))}
        except Exception as error:  # noqa: BLE001 - silence would leave the outcome unknown
            output = str(error).encode()
            headers = {"Nats-Service-Error": type(error).__name__}
        part = client.max_payload // 2
        for start in range(0, len(output) or 1, part):
            await client.publish(
                request.reply, output[start : start + part], headers=headers
            )

    async def on_ready(request: Msg) -> None:
        await request.respond(b"")

    # In this order, so that whoever is told "ready" has somebody to send to.
    await client.subscribe("lattice.task.count", queue="count", cb=on_task)
    await client.subscribe("lattice.ready.count", queue="count", cb=on_ready)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
