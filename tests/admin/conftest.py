import json
import sys
from typing import NamedTuple

import pytest

from tests.local.conftest import act_with, cloud  # noqa: F401
from tidegate.cli.app import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The command in this process, in a folder of its own, blind to any Slurm on this machine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("TIDEGATE_STATE_DIR", str(tmp_path / "state"))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tidegate", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        (out, err), code = capsys.readouterr(), ended.value.code
        return Ran(1, out, f"{err}{code}\n") if isinstance(code, str) else Ran(code or 0, out, err)

    return run
