"""Google's HTTP batches: many calls as the parts of one request."""

import http.client
import re
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote

from tidegate.local.scenario import invalid
from tidegate.local.web import Request, Response

_MOST_CALLS = 1_000
_BOUNDARY = "batch_local"
_CALL = re.compile(
    r"(?ims)(?:^content-id: *<([^>]*)>.*?)?^(GET|DELETE|POST) (/[^ ?]*)\??(\S*) HTTP/1\.1.*?\n\r?\n(.*)"
)


def serve(request: Request, call: Callable[[Request], Response]) -> Response:
    """Raises ApiError."""
    kind, _, boundary = request.headers.get("content-type", "").partition("; boundary=")
    parts = request.body.decode().split("--" + boundary.strip('"'))[1:-1]
    calls = [match for part in parts if (match := _CALL.search(part))]
    if kind != "multipart/mixed" or not 0 < len(calls) == len(parts) <= _MOST_CALLS:
        raise invalid(f"A batch is multipart/mixed, with 1 to {_MOST_CALLS} calls.")
    answers = []
    for id_, verb, path, query, text in (match.groups() for match in calls):
        params = dict(parse_qsl(query)) if query else {}
        reply = call(Request(verb, unquote(path), params, {}, text.strip().encode()))
        named = f"Content-ID: <response-{id_}>\r\n" if id_ else ""
        answers.append(
            f"--{_BOUNDARY}\r\nContent-Type: application/http\r\n{named}\r\n"
            f"HTTP/1.1 {reply.status} {http.client.responses.get(reply.status, 'Error')}\r\n"
            f"Content-Type: application/json\r\n\r\n{reply.body.decode()}\r\n"
        )
    # Google promises no order.
    body = f"{''.join(reversed(answers))}--{_BOUNDARY}--\r\n".encode()
    return Response(200, body, {"Content-Type": f"multipart/mixed; boundary={_BOUNDARY}"})
