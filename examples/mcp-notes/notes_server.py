"""An MCP server that keeps notes in notes.db."""

import sqlite3
from contextlib import closing

from mcp.server import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("notes")


def query(sql: str, *values: str) -> list[tuple[str, str]]:
    with closing(sqlite3.connect("notes.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS notes (title PRIMARY KEY, text)")
        return db.execute(sql, values).fetchall()


# These hints let Lattice repeat a call that was cut off. Without one, it asks a person.
@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def save(title: str, text: str) -> str:
    """Save a note, in place of any that has the same title."""
    query("REPLACE INTO notes VALUES (?, ?)", title, text)
    return f"Saved {title}."


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def search(word: str) -> str:
    """Find the notes that hold a word."""
    notes = (f"{title}: {text}" for title, text in query("SELECT * FROM notes"))
    found = [note for note in notes if word.casefold() in note.casefold()]
    return "\n".join(found) or "No note holds that word."


if __name__ == "__main__":
    server.run()
