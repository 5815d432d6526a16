"""Drives a server with the official MCP client: mcp_client.py MODE COMMAND ARGUMENT...

Each line of input is `null`, to list the tools, `[name, arguments, meta]`, to start a call, or
`"cancel"`, to give up the calls under way. Each answer is a line of JSON.
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, MCPError, StdioServerParameters


async def call(client: Client, name: str, arguments: Any, meta: Any) -> None:
    reports: list[str | None] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        reports.append(message)

    try:
        result = await client.call_tool(name, arguments, None, note, meta=meta)
        answer = result.model_dump(by_alias=True, mode="json")
    except MCPError as error:
        answer = {"refused": str(error)}
    print(json.dumps({**answer, "progress": reports}), flush=True)


async def main(mode: Any, command: str, *args: str) -> None:
    server = StdioServerParameters(command=command, args=[*args], env={**os.environ})
    calls: list[asyncio.Task[None]] = []
    async with Client(server, mode=mode) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            match json.loads(line):
                case None:
                    listed = await client.list_tools()
                    print(listed.model_dump_json(by_alias=True), flush=True)
                case "cancel":
                    for task in calls:
                        task.cancel()
                case order:
                    calls.append(asyncio.create_task(call(client, *order)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
