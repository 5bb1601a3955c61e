"""What Google's clients cannot do, or do too slowly: HTTP batches, long listings, and APIs that have none here."""

import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import requests
from google.auth.exceptions import GoogleAuthError

from functions.google import login
from functions.model import errors
from functions.model.api import Each, Json
from functions.model.errors import Cause, CloudError

BATCH = 500  # Google takes 1,000, but answers only when the last is done
_BOUNDARY = f"tidegate-{os.urandom(8).hex()}"  # so that no user's script can hold it
BATCH_TYPE = f"multipart/mixed; boundary={_BOUNDARY}"
_TIMEOUT = 30.0
_BODIES_IN_A_BATCH = 20  # each holds a startup script
_ZONE = "/compute/v1/projects/{project}/zones/{zone}"
_CALLS = {
    "instances.get": f"GET {_ZONE}/instances/{{instance}}",
    "instances.delete": f"DELETE {_ZONE}/instances/{{instance}}",
    "instances.insert": f"POST {_ZONE}/instances?requestId={{requestId}}",
}
_REPLY = re.compile(rb"content-id: *<?response-<?(\d+).*?HTTP/1\.1 (\d{3}).*?\n\r?\n(.*)", re.I | re.DOTALL)


def _send(api: str, verb: str, path: str, **how: Any) -> requests.Response:
    # An emulator of Compute Engine stands for the whole project, whose other APIs must not be the real ones.
    compute = os.environ.get("TIDEGATE_COMPUTE_ENDPOINT", "")
    usual = compute if compute.startswith("http://") else f"{api}.googleapis.com"
    host = os.environ.get(f"TIDEGATE_{api.upper()}_ENDPOINT") or usual
    url = f"{host if '://' in host else f'https://{host}'}/{path}"
    try:
        reply = login.session(url).request(verb, url, timeout=_TIMEOUT, **how)
    except (GoogleAuthError, requests.RequestException) as error:
        raise CloudError(Cause.TRANSIENT, str(error)) from None
    if not reply.ok:
        raise _refusal(reply.status_code, reply.content, api)
    return reply


def _refusal(status: int, body: bytes, api: str = "compute") -> CloudError:
    try:
        error = json.loads(body)["error"]
        codes = [each.get("reason", "") for each in (*error.get("errors", ()), *error.get("details", ()))]
        classify = errors.from_tpu_reply if api == "tpu" else errors.from_compute
        return classify(status, codes, error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        # Not the API's own answer, so even a 404 says nothing about any machine.
        return CloudError(Cause.TRANSIENT, f"status {status}: {body[:200].decode(errors='replace')}")


def _result(status: int, body: bytes) -> Json | CloudError:
    try:
        return dict(json.loads(body)) if status == 200 else _refusal(status, body)
    except (ValueError, TypeError):
        return CloudError(Cause.TRANSIENT, "Google's answer is cut short or garbled")


def call(api: str, verb: str, path: str, query: Json | None = None, body: Json | None = None) -> Json:
    """`api` is a name such as serviceusage. Raises CloudError."""
    reply = _send(api, verb, path, params=query, json=body)
    if isinstance(result := _result(reply.status_code, reply.content), CloudError):
        raise result
    return result


def pack(method: str, calls: Sequence[Json]) -> bytes:
    def request(params: Json) -> str:
        text = json.dumps(params["body"]) if "body" in params else ""
        headers = f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n" if text else ""
        return f"{_CALLS[method].format_map(params)} HTTP/1.1\r\n{headers}\r\n{text}"

    parts = (
        f"--{_BOUNDARY}\r\nContent-Type: application/http\r\nContent-ID: <{number}>\r\n\r\n{request(params)}\r\n"
        for number, params in enumerate(calls)
    )
    return f"{''.join(parts)}--{_BOUNDARY}--\r\n".encode()


def post_batch(body: bytes) -> tuple[str, bytes]:
    """Returns the reply's content type and its body."""
    reply = _send("compute", "POST", "batch/compute/v1", data=body, headers={"Content-Type": BATCH_TYPE})
    return reply.headers.get("Content-Type", ""), reply.content


def batch(
    post: Callable[[bytes], tuple[str, bytes]], each: Each, method: str, calls: Sequence[Json]
) -> list[Json | CloudError]:
    """One result for each call. A batch that fails as a whole proves nothing about any of its calls."""

    def send(some: Sequence[Json]) -> list[Json | CloudError]:
        try:
            content_type, content = post(pack(method, some))
        except CloudError as error:
            failure = CloudError(Cause.TRANSIENT, error.text) if error.cause is Cause.MISSING else error
            return [failure] * len(some)
        boundary = content_type.partition("boundary=")[2].strip('"')
        matches = map(_REPLY.search, content.split(f"--{boundary}".encode()))
        results = {int(match[1]): _result(int(match[2]), match[3]) for match in matches if match}
        unanswered = CloudError(Cause.TRANSIENT, "the batch's answer left this call out")
        return [results.get(number, unanswered) for number in range(len(some))]

    size = _BODIES_IN_A_BATCH if calls and "body" in calls[0] else BATCH
    parts = each(send, [calls[start : start + size] for start in range(0, len(calls), size)])
    return [result for part in parts for result in part]
