"""A stand-in, on loopback, for one machine's metadata server and for the bucket that holds the boot script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shared import boot
from tests.support.tools import ROOT

_TOKEN = "ya29.a-token"
_INSTANCE = "/computeMetadata/v1/instance/"


def script(role):
    """As Terraform puts it in the bucket."""
    return "".join((ROOT / f"infra/boot/{name}.sh").read_text() for name in ("common", role))


class MetadataServer:
    def __init__(self, attributes, name, address):
        self.startup_script = attributes["startup-script"]
        self.values = {f"attributes/{key}": value for key, value in attributes.items()} | {
            "name": name,
            "network-interfaces/0/ip": address,
            "service-accounts/default/token": json.dumps({"access_token": _TOKEN, "expires_in": 3599}),
        }
        self.refused = set()
        self.objects = {}  # by path: all that needs the token
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, text = answer(self.path, self.headers)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        host = f"127.0.0.1:{self._server.server_port}"
        self.env = {"GCE_METADATA_HOST": host, "STORAGE_EMULATOR_HOST": f"http://{host}"}

    @classmethod
    def of_node(cls, cluster, node, address):
        server = cls(boot.metadata(cluster, node), node.name(cluster.name), address)
        server.store("boot-script", script("compute"))
        return server

    def store(self, setting, text):
        self.objects[f"/download/storage/v1/{self.values[f'attributes/tidegate-{setting}']}"] = text

    def _answer(self, path, headers):
        if path in self.objects:
            allowed = headers["Authorization"] == f"Bearer {_TOKEN}"
            return (200, self.objects[path]) if allowed else (401, "Anonymous caller")
        key = path.removeprefix(_INSTANCE)
        if headers["Metadata-Flavor"] != "Google" or key in self.refused:
            return 403, "Forbidden"
        return (200, self.values[key]) if key in self.values else (404, "Not found")

    def close(self):
        self._server.shutdown()
        self._server.server_close()
