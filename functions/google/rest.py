"""Compute Engine and the TPU API through their clients, in the JSON of their discovery documents."""

import os
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from google.api_core.exceptions import GoogleAPICallError, GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.cloud import compute_v1
from google.longrunning import operations_pb2
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from requests import RequestException

from functions.google import direct, login
from functions.model import errors
from functions.model.api import Each, Json
from functions.model.errors import Cause, CloudError

_TIMEOUT = 30.0
_WAIT_TIMEOUT = 120.0 + _TIMEOUT
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}

_TPU_METHODS: dict[str, tuple[str, str]] = {
    "nodes.create": ("create_node", "CreateNodeRequest"),
    "nodes.delete": ("delete_node", "DeleteNodeRequest"),
    "nodes.get": ("get_node", "GetNodeRequest"),
    "nodes.list": ("list_nodes", "ListNodesRequest"),
    "nodes.patch": ("update_node", "UpdateNodeRequest"),
    "nodes.start": ("start_node", "StartNodeRequest"),
    "nodes.stop": ("stop_node", "StopNodeRequest"),
    "operations.get": ("get_operation", ""),
    "queuedResources.create": ("create_queued_resource", "CreateQueuedResourceRequest"),
    "queuedResources.delete": ("delete_queued_resource", "DeleteQueuedResourceRequest"),
    "queuedResources.get": ("get_queued_resource", "GetQueuedResourceRequest"),
    "queuedResources.list": ("list_queued_resources", "ListQueuedResourcesRequest"),
}
# What the clients read too slowly, and what only a preview has: a policy's distance, and flex-start TPUs.
_DIRECT = {
    "instances.aggregatedList": "GET compute/v1/projects/{project}/aggregated/instances",
    "beta/resourcePolicies.insert": "POST compute/beta/projects/{project}/regions/{region}/resourcePolicies",
    "v2alpha1/queuedResources.create": "POST v2alpha1/{parent}/queuedResources",
}
_IDLE: dict[tuple[Any, str | None], list[Any]] = {}

_Classify = Callable[[int, Iterable[str], str], CloudError]


def compute(method: str, params: Json, body: Json | None = None) -> Json:
    if method in _DIRECT:
        return _direct("compute", method, params, body)
    with _translated(errors.from_compute):
        kind, name, request_type = _compute_method(method)
        with _client(kind, "TIDEGATE_COMPUTE_ENDPOINT") as client:
            timeout = _WAIT_TIMEOUT if name == "wait" else _TIMEOUT
            return _call(getattr(client, name), request_type, params, body, timeout)


def batch(each: Each, method: str, calls: Sequence[Json]) -> list[Json | CloudError]:
    """A body goes as Google's client would have written it. Raises CloudError if that would refuse one."""

    def written(body: Json) -> Json:
        with _translated(errors.from_compute):
            _fill(instance := compute_v1.Instance(), body)
        return MessageToDict(_protobuf(instance))

    calls = [call | {"body": written(call["body"])} if "body" in call else call for call in calls]
    return direct.batch(direct.post_batch, each, method, calls)


def tpu(method: str, params: Json, body: Json | None = None) -> Json:
    from google.cloud import tpu_v2  # a cold function that makes VMs should not wait for it

    if method in _DIRECT:
        return _direct("tpu", method, params, body)
    with _translated(errors.from_tpu_reply):
        if method == "nodes.patch":  # its request has the name in the body
            params, body = {"updateMask": params["updateMask"]}, (body or {}) | {"name": params["name"]}
        name, request = _TPU_METHODS[method]
        request_type = getattr(tpu_v2, request) if request else operations_pb2.GetOperationRequest
        with _client(tpu_v2.TpuClient, "TIDEGATE_TPU_ENDPOINT") as client:
            return _call(getattr(client, name), request_type, params, body)


def check_instance_properties(properties: Json) -> None:
    """Raises CloudError unless Google's client knows each field. It sends nothing."""
    with _translated(errors.from_compute):
        _fill(compute_v1.InstanceProperties(), properties)


@cache
def _compute_method(method: str) -> tuple[Any, str, Any]:
    """The client, its method, and the request's type, all of which Google names after the discovery document."""
    collection, verb = method.split(".")
    kind = getattr(compute_v1, f"{collection[0].upper()}{collection[1:]}Client")
    name = re.sub(r"[A-Z]", r"_\g<0>", verb).lower()
    # The unary form returns the operation without polling it: the clients' own pollers ignore an endpoint.
    name += "_unary" if hasattr(kind, f"{name}_unary") else ""
    return kind, name, typing.get_args(typing.get_type_hints(getattr(kind, name))["request"])[0]


@contextmanager
def _client(kind: Any, variable: str) -> Iterator[Any]:
    """One for each call under way: a client keeps only ten connections open, and has no setting for more."""
    idle = _IDLE.setdefault((kind, endpoint := os.environ.get(variable)), [])
    try:
        client = idle.pop()
    except IndexError:
        options = {"api_endpoint": endpoint}
        client = kind(credentials=login.credentials(variable), transport="rest", client_options=options)
    try:
        yield client
    finally:
        idle.append(client)


@contextmanager
def _translated(classify: _Classify) -> Iterator[None]:
    try:
        yield
    except ParseError as error:
        raise CloudError(Cause.INVALID, " ".join(str(error).split("Available Fields")[0].split())) from None
    except GoogleAPICallError as error:
        raise classify(int(error.code or 500), *_codes_and_text(error)) from None
    except (GoogleAPIError, GoogleAuthError, RequestException) as error:
        raise CloudError(Cause.TRANSIENT, str(error)) from None


def _call(send: Any, request_type: Any, params: Json, body: Json | None, timeout: float = _TIMEOUT) -> Json:
    request, fields = request_type(), dict(params)
    mask = [("x-goog-fieldmask", fields.pop("fields"))] if "fields" in fields else []
    if body:
        (field,) = (
            each.json_name
            for each in _protobuf(request).DESCRIPTOR.fields
            if each.message_type and each.name != "update_mask"
        )
        fields[field] = body
    _fill(request, fields)
    reply = send(request, retry=None, timeout=timeout, metadata=mask)
    if hasattr(reply, "pages"):
        reply = next(reply.pages)
    elif hasattr(reply, "add_done_callback"):
        reply = reply.operation
    return MessageToDict(_protobuf(reply))


def _direct(api: str, method: str, params: Json, body: Json | None) -> Json:
    verb, path = _DIRECT[method].split()
    query = {key: value for key, value in params.items() if f"{{{key}}}" not in path}
    return direct.call(api, verb, path.format(**params), query, body)


def _fill(message: Any, fields: Json) -> None:
    ParseDict(_typed(fields, _protobuf(message).DESCRIPTOR), _protobuf(message))


def _typed(value: Any, descriptor: Any) -> Any:
    """What a user passes through is all text. The parser reads numbers from that, but not truth values."""
    if isinstance(value, list):
        return [_typed(each, descriptor) for each in value]
    if not isinstance(value, dict) or descriptor.GetOptions().map_entry:
        return value
    result = dict(value)
    for key, each in value.items():
        field = descriptor.fields_by_camelcase_name.get(key)
        if field and field.message_type:
            result[key] = _typed(each, field.message_type)
        elif field and field.type == field.TYPE_BOOL and isinstance(each, str):
            result[key] = _TRUTHS.get(each.lower(), each)
    return result


def _protobuf(message: Any) -> Any:
    return type(message).pb(message) if hasattr(type(message), "pb") else message


def _codes_and_text(error: GoogleAPICallError) -> tuple[list[str], str]:
    details = [each for each in (*error.errors, *error.details) if isinstance(each, dict)]
    # The client puts the request's method and URL before Google's own words.
    request, colon, text = error.message.partition(": ")
    return [each.get("reason", "") for each in details], text if colon and "://" in request else error.message
