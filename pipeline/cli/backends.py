"""`pipeline backends`."""

import json

from pipeline.cli.options import Json
from pipeline.cli.terminal import columns, say
from pipeline.extending import installed_backends


def backends(as_json: Json = False) -> None:
    """List the back ends that are installed, and what is wrong with any that are broken."""
    rows = [
        {
            "id": found.id,
            "package": found.package,
            "description": found.backend.description if found.backend else None,
            "problem": found.problem,
        }
        for found in installed_backends()
    ]
    if as_json:
        say(json.dumps(rows))
        return
    notes = (f"broken: {row['problem']}" if row["problem"] else row["description"] for row in rows)
    cells = zip((row["id"] for row in rows), (row["package"] for row in rows), notes, strict=True)
    say(*columns([list(map(str, row)) for row in cells]))
