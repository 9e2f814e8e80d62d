"""Serves the page and its two queries on loopback, to pages of its own origin alone."""

import contextlib
import json
import logging
import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import BaseModel, Field, ValidationError

from coplay.errors import CoplayError
from coplay_learner.watch import page
from coplay_learner.watch.viewer import NoSuchEpisode, Viewer, Wanted

_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
"""Any port will do, since an SSH tunnel may have another one at the browser's end."""
_log = logging.getLogger(__name__)


class _EpisodeQuery(BaseModel):
    checkpoint: str = "latest"
    first: int = Field(1, ge=1, lt=2**53)
    wanted: Wanted = "any"
    greedy: bool = True
    task: str = ""


class WatchServer(ThreadingHTTPServer):
    """Listens on 127.0.0.1. The port 0 takes a free one."""

    def __init__(self, viewer: Viewer, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.viewer = viewer
        self.page = page.render()


class _Handler(BaseHTTPRequestHandler):
    server: WatchServer
    timeout = 60

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        if not self._is_own_origin(is_query=address.path != "/"):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", "This page answers only its own origin.")
        elif address.path == "/":
            self._send(HTTPStatus.OK, "text/html", self.server.page)
        elif address.path in ("/overview", "/episode"):
            status, answer = self._answer(address.path, dict(parse_qsl(address.query)))
            self._send(status, "application/json", json.dumps(answer, separators=(",", ":")))
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", "There is no such page.")

    def log_message(self, format: str, *args: Any) -> None:
        """The page asks every few seconds, which would flood the terminal."""

    def _is_own_origin(self, *, is_query: bool) -> bool:
        """A foreign Host comes from a site whose name was pointed at this machine."""
        host = self.headers.get("Host", "")
        if not _OWN_HOST.fullmatch(host):
            return False
        # A link on another site may lead to the page, but that site may ask nothing itself.
        is_foreign = self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        own = f"http://{host}"
        return self.headers.get("Origin", own) == own and not (is_query and is_foreign)

    def _answer(self, path: str, query: dict[str, str]) -> tuple[HTTPStatus, dict[str, Any]]:
        viewer = self.server.viewer
        try:
            if path == "/overview":
                return HTTPStatus.OK, viewer.overview()
            asked = _EpisodeQuery.model_validate(query)
            return HTTPStatus.OK, viewer.episode(**asked.model_dump())
        except ValidationError as error:
            problem = error.errors()[0]
            return HTTPStatus.BAD_REQUEST, {"error": f"{problem['loc'][0]}: {problem['msg']}"}
        except NoSuchEpisode as error:
            return HTTPStatus.NOT_FOUND, {"error": str(error), "following": error.following}
        except (CoplayError, OSError) as error:
            return HTTPStatus.CONFLICT, {"error": str(error)}
        except Exception as error:
            _log.exception("the page's request failed")
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"{error!r}: the terminal has more"}

    def _send(self, status: HTTPStatus, kind: str, text: str) -> None:
        body = text.encode()
        with contextlib.suppress(ConnectionError):  # The user may have closed the page meanwhile.
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Content-Security-Policy", "frame-ancestors 'none'")
            self.end_headers()
            self.wfile.write(body)
