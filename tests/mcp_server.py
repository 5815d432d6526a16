"""An MCP server for the tests. With `http`, it serves the socket that is its standard input."""

import os
import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("files", log_level="ERROR")


def note(file: str) -> None:
    with Path(file).open("a") as log:
        print(os.getpid(), file=log)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read(path: str) -> str:
    """Read a file."""
    if not Path(path).exists():
        raise ToolError(f"there is no {path}")
    return Path(path).read_text()


@server.tool()
def picture() -> Image:
    return Image(data=b"x", format="png")


@server.tool()
def refuse(context: Context) -> str:
    """Fail, and echo the credential."""
    request = context.request_context.request
    given = request.headers["authorization"] if request else os.environ["FILES_TOKEN"]
    raise ToolError(f"bad {given}")


async def step(context: Context) -> str:
    """Count the call, and wait for as long as it is held."""
    await context.report_progress(0)
    note("calls-t")
    while Path("hold-t").exists():
        await anyio.sleep(0.02)
    return "done"


server.tool("change")(step)
server.tool("look", annotations=ToolAnnotations(read_only_hint=True))(step)
server.tool("put", annotations=ToolAnnotations(idempotent_hint=True))(step)

note("started")
if sys.argv[1:] == ["http"]:
    listener = socket.socket(fileno=0)
    app = server.streamable_http_app(host=listener.getsockname()[0])
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
else:
    server.run()
