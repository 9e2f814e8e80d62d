"""Writes the server's log of who did what, with one line for each event."""

import json
import logging
import re
import sys
import time

from coplay_server.simulation.owners import Owner

_log = logging.getLogger("coplay_server.audit")
_PLAIN = re.compile(r"[\w.:/@+-]+", re.ASCII)


def write_to_stderr() -> None:
    """Turns the log on. Each line starts with the time in UTC."""
    formatter = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    logging.getLogger("coplay_server").addHandler(handler)
    _log.setLevel(logging.INFO)


def record(event: str, owner: Owner | None = None, **fields: object) -> None:
    """Logs an event with its fields as KEY=VALUE. A value that is no plain word is JSON text."""
    if owner is not None:
        host = owner.peer[0] if owner.peer else ""
        fields = {"user": owner.user, "run": owner.run, "host": host, **fields}
    texts = {key: str(value) for key, value in fields.items() if value != ""}
    pairs = (
        f"{key}={text if _PLAIN.fullmatch(text) else json.dumps(text)}"
        for key, text in texts.items()
    )
    _log.info("%s %s", event, " ".join(pairs))
