"""The metadata from which a machine makes itself a Slurm node. Every job can read it, so it holds no secret."""

from shared import names
from shared.config import images
from shared.config.model import Cluster
from shared.nodes import Node

# The same for every machine: all that varies reaches infra/boot/compute.sh as data, under the other keys.
LOADER = r"""#!/bin/bash
set -euo pipefail
trap 'echo "tidegate: FAILED: fetching the boot script. Is Private Google Access on for this subnetwork?"' EXIT
get() { curl --fail --silent --show-error --retry 8 --retry-connrefused --connect-timeout 10 --max-time 60 "$@"; }
ask() {
  get --noproxy '*' -H 'Metadata-Flavor: Google' \
    "http://${GCE_METADATA_HOST:-metadata.google.internal}/computeMetadata/v1/instance/$1"
}
object=$(ask attributes/tidegate-boot-script)
token=$(ask service-accounts/default/token | sed -n 's/.*"access_token" *: *"\([^"]*\)".*/\1/p')
script=${TIDEGATE_ROOT:-}/opt/tidegate/compute.sh
mkdir -p "${script%/*}"
get -H @- -o "$script" "${STORAGE_EMULATOR_HOST:-https://storage.googleapis.com}/download/storage/v1/$object" \
  <<<"Authorization: Bearer $token"
exec bash "$script"
"""


def metadata(cluster: Cluster, first: Node, template_script: str = "") -> dict[str, str]:
    """For any VM of the first node's nodeset, or for the TPU whose first host it is."""
    nodeset, controller = cluster.nodesets[first.nodeset], cluster.controller
    scripts = cluster.startup_scripts_of(first.nodeset, template_script)
    settings = {
        "boot-script": f"b/{cluster.bucket}/o/{names.boot_object(cluster.name).replace('/', '%2F')}?alt=media",
        "controller": controller.address,
        "controller-port": str(controller.port),
        "key-mount": controller.key_mount
        or (controller.address and f"{controller.address}:{names.KEY_FOLDER}"),
        "slurm-releases": controller.slurm_version
        and " ".join(images.node_releases(controller.slurm_version)),
        "gpus": "yes" if nodeset.gpus(nodeset.known_shape()) else None,
        "first-node": first.name(cluster.name) if nodeset.kind == "tpu" else None,
        "container-image": nodeset.container_image,
        "mounts": "\n".join(
            f"{each.type} {each.source} {each.path} {each.options}"
            for each in cluster.mounts_of(first.nodeset)
        ),
        "script-timeouts": " ".join(str(seconds) for _, seconds in scripts),
        **{f"script-{number}": text for number, (text, _) in enumerate(scripts, 1)},
    }
    ours = {f"tidegate-{key}": value for key, value in settings.items() if value}
    login = {} if nodeset.os_login is None else {"enable-oslogin": str(nodeset.os_login).upper()}
    return nodeset.metadata | login | ours | {"startup-script": LOADER}
