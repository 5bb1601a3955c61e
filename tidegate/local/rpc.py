"""Serving gRPC methods with the clients' own message types."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import grpc

from tidegate.local import iam
from tidegate.local.scenario import ApiError, Scenario

_Handle = Callable[[Any, grpc.ServicerContext], Any]
# The request's type, the handler, and whether it returns a list to stream. One that streams both ways is given all
# the requests, and yields None whenever the stream may be broken off.
Method = tuple[Any, _Handle, bool | Literal["both ways"]]


def service(
    name: str, outage: str, methods: Mapping[str, Method], scenario: Scenario, grants: iam.Grants
) -> grpc.GenericRpcHandler:
    def be_available(context: grpc.ServicerContext) -> None:
        if outage in scenario.settings.outages:
            context.abort(grpc.StatusCode.UNAVAILABLE, "The service is currently unavailable.")

    def admit(method: str, request: Any, context: grpc.ServicerContext) -> None:
        time.sleep(scenario.settings.latency_s / 2)
        be_available(context)
        try:
            iam.check(grants, iam.of_rpc(method.removeprefix("Streaming"), request))
        except ApiError as error:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, error.message)

    def handler(method: str, request_type: Any, handle: _Handle, streams: bool | str) -> Any:
        def serve(request: Any, context: grpc.ServicerContext) -> Any:
            admit(method, request, context)
            reply = handle(request, context)
            time.sleep(scenario.settings.latency_s / 2)
            return iter(reply) if streams else reply

        def converse(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            for first in itertools.islice(requests, 1):
                admit(method, first, context)
                for reply in handle(itertools.chain([first], requests), context):
                    be_available(context)
                    if reply is not None:
                        time.sleep(scenario.settings.latency_s / 2)
                        yield reply

        codec = request_type.pb().FromString, lambda reply: reply.SerializeToString()
        if streams == "both ways":
            return grpc.stream_stream_rpc_method_handler(converse, *codec)
        make = grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
        return make(serve, *codec)

    handlers = {key: handler(key, *method) for key, method in methods.items()}
    return grpc.method_handlers_generic_handler(name, handlers)
