"""Holds the local cloud's REST requests and replies to Google's discovery documents."""

import json
import re
from functools import cache, lru_cache
from importlib.resources import files

_JSON_TYPES = {
    "object": dict,
    "array": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
}


class Invalid(AssertionError):
    pass


@cache
def _document(service):
    name = (service if "." in service else f"{service}.{'v2' if service == 'tpu' else 'v1'}") + ".json"
    return json.loads((files("googleapiclient") / "discovery_cache/documents" / name).read_text())


@cache
def _methods(service):
    """By their ids, and by the last two parts of those, such as instances.get."""

    def walk(resource):
        yield from resource.get("methods", {}).values()
        for each in resource.get("resources", {}).values():
            yield from walk(each)

    by_id = {method["id"]: method for method in walk(_document(service))}
    return {".".join(id_.split(".")[-2:]): method for id_, method in by_id.items()} | by_id


@cache
def _routes(service, verb):
    def pattern(method):
        def group(match):
            inner = method["parameters"][match[2]]["pattern"].strip("^$") if match[1] else "[^/:]+"
            return f"(?P<{match[2]}>{inner})"

        return re.compile(
            "/" + _document(service)["servicePath"] + re.sub(r"\{(\+?)(\w+)\}", group, method["path"])
        )

    # Those with a verb, such as :getIamPolicy, come first, or it would pass as part of a name.
    return [
        (pattern(method), name)
        for name, method in sorted(_methods(service).items(), key=lambda pair: ":" not in pair[1]["path"])
        if method["httpMethod"] == verb and name == method["id"]
    ]


def _check(service, schema, value, where):
    schema = _document(service)["schemas"][schema["$ref"]] if "$ref" in schema else schema
    kind = schema["type"]
    if kind == "any" or (
        service.startswith("tpu") and "enum" in schema and type(value) is int
    ):  # its client's way
        return
    if not isinstance(value, _JSON_TYPES[kind]) or (kind == "integer" and isinstance(value, bool)):
        raise Invalid(f"{where}: {value!r} is not of type {kind}")
    if kind == "array":
        for item in value:
            _check(service, schema["items"], item, f"{where}[]")
    elif kind == "object":
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if not inner:
                raise Invalid(f"{where}: no such field {key}")
            _check(service, inner, item, f"{where}.{key}")
    elif kind == "string":
        _check_text(schema, value, where)


def _check_text(schema, text, where):
    if "enum" in schema and text not in schema["enum"]:
        raise Invalid(f"{where}: {text!r} is not one of {schema['enum']}")
    if "pattern" in schema and not re.fullmatch(schema["pattern"], text):
        raise Invalid(f"{where}: {text!r} does not match {schema['pattern']}")
    if "int" in schema.get("format", "") and not re.fullmatch(r"-?\d+", text):
        raise Invalid(f"{where}: {text!r} is not a whole number")


def _in_its_version(service, name):
    """A preview's method is written as beta/resourcePolicies.insert."""
    version, _, name = name.rpartition("/")
    return f"{service}.{version}" if version else service, name


@lru_cache(maxsize=4_096)
def _check_parameters(service, name, params):
    method = _methods(service)[name]
    known = _document(service)["parameters"] | method["parameters"]
    for key, value in params:
        # The clients write the standard parameter `alt` as `$alt`, with options after a semicolon.
        key, value = ("alt", value.partition(";")[0]) if key == "$alt" else (key, value)
        if key not in known:
            raise Invalid(f"{name}: no such parameter {key}")
        _check_text(known[key], value, f"{name}?{key}")
    if missing := [
        key for key, each in method["parameters"].items() if each.get("required") and key not in dict(params)
    ]:
        raise Invalid(f"{name}: {missing} are required")


def check_request(service, name, params, body):
    service, name = _in_its_version(service, name)
    method = _methods(service)[name]
    _check_parameters(service, name, tuple(zip(params, map(str, params.values()), strict=True)))
    if (body is None) == ("request" in method):
        raise Invalid(f"{name}: the body is missing, or not expected")
    if body is not None:
        _check(service, method["request"], body, name)


def check_reply(service, name, reply):
    service, name = _in_its_version(service, name)
    _check(service, _methods(service)[name]["response"], reply, f"{name} reply")


def check_exchange(exchange):
    """One request as it came over HTTP, and its reply."""
    preview = re.match(r"(?:/compute)?/(beta|v2alpha1)/", exchange["path"])
    service = exchange["service"] + (f".{preview[1]}" if preview else "")
    for pattern, name in _routes(service, exchange["verb"]):
        if match := pattern.fullmatch(exchange["path"]):
            check_request(service, name, exchange["query"] | match.groupdict(), exchange["body"])
            if exchange["status"] == 200:
                check_reply(service, name, exchange["reply"])
            return
    raise Invalid(f"no method has {exchange['verb']} {exchange['path']}")
