"""As much of gcloud as deploy and destroy use. Its machines are the local cloud's, and the rest is a JSON file.

Usage: python gcloud_stand_in.py STATE_FILE WORD...
"""

import json
import sys
from pathlib import Path

MARKED = {
    "instance-groups managed": "instanceGroupManagers",
    "instance-templates": "instanceTemplates",
    "resource-policies": "resourcePolicies",
}


def call(url, verb="GET", body=None):
    import http.client

    host, _, path = url.removeprefix("http://").partition("/")
    connection = http.client.HTTPConnection(host, timeout=60)
    connection.request(verb, f"/{path}", body and json.dumps(body))
    reply = connection.getresponse()
    if reply.status != 200:
        sys.exit(f"ERROR: {json.load(reply)['error']['message']}")
    return json.load(reply)


def machines(state, words, flags):
    if "cloud" not in state:
        return []
    compute = f"{state['cloud']}/compute/v1/projects/{flags['project']}"
    tpus = f"{state['cloud']}/v2/projects/{flags['project']}/locations/{flags.get('zone')}/nodes"
    queued = tpus.removesuffix("nodes") + "queuedResources"
    match words:
        case ["operations", "list"]:
            found = call(f"{compute}/zones/us-central1-a/operations").get("items", [])
            return [each for each in found if each["status"] != "DONE"]
        case ["instances" | "disks" as kind, "list"]:
            # Unfiltered, which is as loose as gcloud's own `=` could be.
            scopes = call(f"{compute}/aggregated/{kind}")["items"].values()
            return [each for scope in scopes for each in scope[kind]] + (
                state["data_disks"] if kind == "disks" else []
            )
        case ["disks", "delete", *names] if data := [
            each for each in state["data_disks"] if each["name"] in names
        ]:
            state["data_disks"] = [each for each in state["data_disks"] if each not in data]
            return machines(
                state, ["disks", "delete", *(set(names) - {each["name"] for each in data})], flags
            )
        case ["instances" | "disks" as kind, "delete", *names]:
            return [call(f"{compute}/zones/{flags['zone']}/{kind}/{name}", "DELETE") for name in names]
        case [*words, "list"] if kind := MARKED.get(" ".join(words)):
            return [
                each
                for scope in call(f"{compute}/aggregated/{kind}")["items"].values()
                for each in scope[kind]
            ]
        case ["instance-groups", "managed", "delete", *names]:
            return [
                call(f"{compute}/zones/{flags['zone']}/instanceGroupManagers/{name}", "DELETE")
                for name in names
            ]
        case ["instance-templates", "delete", *names]:
            return [call(f"{compute}/global/instanceTemplates/{name}", "DELETE") for name in names]
        case ["resource-policies", "delete", name]:
            return call(f"{compute}/regions/{flags['region']}/resourcePolicies/{name}", "DELETE")
        case ["tpus", "queued-resources", "list"]:
            return call(queued).get("queuedResources", [])
        case ["tpus", "queued-resources", "delete", name]:
            return call(f"{queued}/{name}?force={'force' in flags}", "DELETE")
        case ["tpus", "tpu-vm", "list"]:
            return call(tpus).get("nodes", [])
        case ["tpus", "tpu-vm", "delete", name]:
            return call(f"{tpus}/{name}", "DELETE")
    sys.exit(f"ERROR: the stand-in does not know compute {words}")


def submit(state, folder, flags):
    values = dict(pair.split("=") for pair in flags["substitutions"].split(","))
    if (
        values["_STATE_BUCKET"] not in state["buckets"]
        or flags["service-account"].split("/")[-1] not in state["accounts"]
    ):
        sys.exit("ERROR: the build's bucket or account does not exist")
    files = sorted(path.name for path in Path(folder).iterdir())
    state["builds"].append(values | {"files": files, "config": Path(folder, "cluster.yaml").read_text()})
    functions = flags["service-account"].split("/")[-1].replace("-build@", "-fn@")
    if "FAILURE" not in state["statuses"]:
        others = [each for each in state["accounts"] if each != functions]
        state["accounts"] = [*others, functions] if values["_ACTION"] == "apply" else others
    return {"id": f"build-{len(state['builds'])}"}


def answer(state, words, flags):
    match words:
        case ["compute", "networks", "subnets", "describe", _]:
            return state["subnetwork"] or sys.exit("ERROR: The resource was not found")
        case ["compute", "routers", "list"]:
            return state["routers"]
        case ["compute", "images", "describe-from-family", family]:
            return {} if family in state["images"] else sys.exit("ERROR: The resource was not found")
        case ["compute", "images", "create", _]:
            state["images"].append(flags["family"])
        case ["compute", "instances", "create", _]:
            files = (pair.split("=") for pair in flags["metadata-from-file"].split(","))
            state["builder"] = {key: Path(path).read_text() for key, path in files}
        case ["compute", "instances", "get-serial-port-output", _]:
            start = int(flags["start"])
            return {"contents": state["console"][start : start + 70], "next": str(start + 70)}
        case ["compute", *rest]:
            return machines(state, rest, flags)
        case ["services", "enable", *apis]:
            state["apis"] += apis
        case ["services", "list"]:
            return [{"config": {"name": api}} for api in state["apis"]]
        case ["storage", "buckets", "list"]:
            return [{"name": name} for name in state["buckets"]]
        case ["storage", "buckets", "describe", url]:
            return state["buckets"].get(url[5:]) or sys.exit("ERROR: not found: 404")
        case ["storage", "buckets", "create", url]:
            state["buckets"][url[5:]] = flags if url[5:] not in state["buckets"] else sys.exit("ERROR: 409")
        case ["storage", "rm", url]:
            del state["buckets"][url[5:]]
        case ["iam", "service-accounts", "list"]:
            return [{"email": email} for email in state["accounts"]]
        case ["iam", "service-accounts", "create", name]:
            email = f"{name}@{flags['project']}.iam.gserviceaccount.com"
            state["accounts"].append(email if email not in state["accounts"] else sys.exit("ERROR: 409"))
        case ["iam", "service-accounts", "delete", email]:
            state["accounts"].remove(email)
        case ["iam", "service-accounts", "disable", _]:
            for method in ("bulkInsert", "create") if "control" in state else ():
                call(
                    f"{state['control']}/fail",
                    "POST",
                    {"method": method, "status": 401, "reason": "authError", "times": 10**6},
                )
            if "control" in state:
                call(f"{state['control']}/delivery", "POST", {"mode": "hold"})
        case ["projects", "get-iam-policy", _]:
            return {"bindings": [{"role": role, "members": [member]} for role, member in state["bindings"]]}
        case ["projects", "add-iam-policy-binding", _]:
            state["bindings"].append([flags["role"], flags["member"]])
        case ["projects", "remove-iam-policy-binding", _]:
            state["bindings"].remove([flags["role"], flags["member"]])
        case ["builds", "submit", folder]:
            return submit(state, folder, flags)
        case ["builds", "describe", _]:
            return {"status": state["statuses"].pop(0) if state["statuses"] else "SUCCESS"}
        case (
            ["builds", "log", _]
            | ["beta", "services", "identity", "create"]
            | ["storage", "buckets", "update", _]
        ):
            pass
        case _:
            sys.exit(f"ERROR: the stand-in does not know {words}")
    return None


def main(path, *arguments):
    state = json.loads(Path(path).read_text())
    words = [each for each in arguments if not each.startswith("--")]
    flags = dict(each[2:].partition("=")[::2] for each in arguments if each.startswith("--"))
    state["calls"].append(arguments)
    try:
        for start, times in state["failures"].items():
            if times and " ".join(words).startswith(start):
                state["failures"][start] -= 1
                sys.exit(f"ERROR: (gcloud) {start} was refused")
        if (reply := answer(state, words, flags)) is not None:
            print(json.dumps(reply))
    finally:
        Path(path).write_text(json.dumps(state))


if __name__ == "__main__":
    main(*sys.argv[1:])
