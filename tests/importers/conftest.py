from dataclasses import dataclass

import pytest

from shared.config.model import Cluster
from shared.config.parsing import parse
from tidegate.importers import formats
from tidegate.importers.report import Unimportable


@dataclass
class Result:
    text: str
    remarks: str
    cluster: Cluster

    def members(self, partition):
        return [self.cluster.nodesets[name] for name in self.cluster.partitions[partition].nodesets]


@pytest.fixture
def imported(tmp_path):
    """Imports a text, with further files and `--var`s. The result has passed `validate`."""

    def run(content, *others, **variables):
        paths = [tmp_path / f"file{number}" for number in range(len(others) + 1)]
        for path, each in zip(paths, (content, *others), strict=True):
            path.write_bytes(each if isinstance(each, bytes) else each.encode())
        result = formats.convert(paths[0], variables, paths[1:])
        return Result(result.text, "\n".join(result.remarks), parse(result.text.encode(), ""))

    return run


@pytest.fixture
def refused(imported):
    def run(*files, **variables):
        with pytest.raises(Unimportable) as caught:
            imported(*files, **variables)
        return str(caught.value)

    return run
