import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.tools import ROOT
from tidegate.cli import app

HYBRID = (ROOT / "examples/hybrid.yaml").read_text()
SUBNETWORK = {
    "network": "vpc",
    "selfLink": "hpc",
    "ipCidrRange": "10.128.0.0/20",
    "privateIpGoogleAccess": False,
}


class Project:
    """The state of the stand-in for gcloud, and the `tidegate` command run against it."""

    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self._monkeypatch, self._capsys = folder, monkeypatch, capsys
        self.config = folder / "cluster.yaml"
        self.config.write_text(HYBRID)
        self.pauses = []
        self.state = {
            "calls": [],
            "failures": {},  # the start of a command: how many more times it fails
            "subnetwork": dict(SUBNETWORK),
            "routers": [
                {
                    "network": "vpc",
                    "nats": [{"sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES"}],
                }
            ],
            "apis": [],
            "buckets": {},
            "accounts": [],
            "bindings": [["roles/owner", "user:admin@example.com"]],
            "builds": [],
            "statuses": [],
            "data_disks": [],
            "images": [],
        }
        program = folder / "bin/gcloud"
        program.parent.mkdir()
        stand_in = Path(__file__).with_name("gcloud_stand_in.py")
        program.write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -IS "{stand_in}" "{folder}/state.json" "$@"\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent))  # alone, so that the real gcloud cannot be reached
        monkeypatch.setattr("tidegate.deploy.gcloud.Gcloud.pause", lambda _, tries: self.pause(tries))

    def pause(self, tries):
        self.pauses.append(tries)
        time.sleep(0.3 if "cloud" in self.state else 0)  # between looks at a cloud whose operations take time

    def run(self, *words, typed=""):
        """Returns the error, or None."""
        (self.folder / "state.json").write_text(json.dumps(self.state))
        (self.folder / "typed").write_text(typed)
        self._monkeypatch.setattr(sys, "argv", ["tidegate", *words, "--config", str(self.config)])
        with (self.folder / "typed").open() as keyboard, pytest.raises(SystemExit) as ending:
            self._monkeypatch.setattr(sys, "stdin", keyboard)
            app.main()
        self.state = json.loads((self.folder / "state.json").read_text())
        self.output = "".join(self._capsys.readouterr())
        return ending.value.code or None

    def changes(self):
        reads = ("list", "describe", "describe-from-family", "get-iam-policy")
        return [" ".join(call) for call in self.state["calls"] if not any(word in reads for word in call)]


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    return Project(tmp_path, monkeypatch, capsys)


@pytest.fixture
def with_gcloud_library(tmp_path):
    """Runs Python code that can import gcloud's own modules."""
    if not (gcloud := shutil.which("gcloud")):
        pytest.skip("gcloud is not installed")
    library = Path(gcloud).resolve().parents[1] / "lib"
    env = {
        "PATH": os.defpath,
        "PYTHONPATH": f"{library}:{library}/third_party",
        "CLOUDSDK_CONFIG": str(tmp_path / "gcloud"),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "NO_GCE_CHECK": "true",
    }
    return lambda code, text: subprocess.run(
        [sys.executable, "-S", "-c", code], input=text, env=env, capture_output=True, text=True, timeout=300
    )
