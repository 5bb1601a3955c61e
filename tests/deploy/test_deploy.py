"""`tidegate deploy`, against a stand-in for gcloud."""

import json
import shlex

import pytest

from tests.deploy.conftest import HYBRID
from tidegate.deploy.build import ROLES

BUILD_ACCOUNT = "tg-burst-build@my-project.iam.gserviceaccount.com"
NO_NAT = ("  egress: nat ", "  #")


def edit(project, *changes):
    text = HYBRID
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    project.config.write_text(text)


def test_a_new_project_is_bootstrapped_once_and_each_deploy_submits_a_build(project):
    assert project.run("deploy") is None
    assert (
        "controller install --config gs://my-project-tg-burst/tidegate/burst/cluster.yaml" in project.output
    )
    assert "public-access-prevention" in project.state["buckets"]["my-project-tgstate-burst"]
    assert {role for role, member in project.state["bindings"] if BUILD_ACCOUNT in member} == ROLES.keys()
    files = [
        "cloudbuild.yaml",
        "cluster.yaml",
        "functions",
        "infra",
        "main.py",
        "requirements.txt",
        "shared",
        "tidegate",
    ]
    assert project.state["builds"] == [
        {"_ACTION": "apply", "_STATE_BUCKET": "my-project-tgstate-burst", "files": files, "config": HYBRID}
    ]
    project.state["calls"] = []
    assert project.run("deploy") is None
    assert len(project.state["builds"]) == 2
    assert not [each for each in project.changes() if "binding" in each or "accounts create" in each]


def test_a_dry_run_runs_nothing_and_prints_what_a_real_one_runs(project):
    def commands():
        lines = [line for line in project.output.splitlines() if line.startswith("$ gcloud ")]
        return [
            [w for w in shlex.split(line)[2:] if "/tidegate-" not in w and not w.lower().startswith("build")]
            for line in lines
        ]

    assert project.run("deploy", "--dry-run") is None
    printed = commands()
    assert project.state["calls"] == []
    project.run("deploy")
    assert printed == commands() and len(printed) == len(project.state["calls"])


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ([("  address: 10.0.0.2\n", "")], "controller.address: give the address"),
        ([("address: 10.0.0.2", "address: 127.0.0.1")], "no other machine can reach"),
        (
            [("address: 10.0.0.2", "address: head.example"), ("  trusted_ranges:", "  #")],
            "network.trusted_ranges",
        ),
        ([("  subnetwork: hpc", "  #")], "network.subnetwork: name one"),
        ([("  node_ranges:", "  #")], "network.node_ranges: give"),
        ([NO_NAT], "nodesets.cpu: a stock image installs Slurm at boot, and has no way"),
        (
            [
                NO_NAT,
                (
                    "provisioning: spot",
                    "image: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64",
                ),
            ],
            "has no way",
        ),
        ([('  slurm_version: "24.11"\n', "")], "controller.slurm_version: give"),
        ([('"24.11"', "26.11")], "has Slurm 24.11, which cannot talk to 26.11"),
        (
            [("provisioning: spot", "image: projects/debian-cloud/global/images/debian-12-bookworm-v1")],
            "has Slurm 22.05, which cannot talk to 24.11",
        ),
        ([('source: "10.0.0.2:/home"', 'type: lustre, source: "10.0.0.2@tcp:/fs"')], "no Lustre client"),
    ],
)
def test_a_file_that_cannot_work_is_refused_before_google_is_asked(project, changes, problem):
    edit(project, *changes)
    assert problem in project.run("deploy")
    assert project.state["calls"] == []


@pytest.mark.parametrize(
    "changes",
    [
        [NO_NAT, ("provisioning: spot", "public_ip: yes")],
        [
            NO_NAT,
            ("provisioning: spot", "image: projects/my-project/global/images/baked"),
            ('  slurm_version: "24.11"\n', ""),
        ],
        [("egress: nat", "egress: routed")],
    ],
)
def test_other_ways_to_have_slurm_need_no_nat(project, changes):
    edit(project, *changes)
    project.state["routers"], project.state["subnetwork"]["privateIpGoogleAccess"] = [], True
    assert project.run("deploy") is None


OTHER_NAT = {"sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS", "subnetworks": [{"name": "other"}]}


@pytest.mark.parametrize(
    ("changes", "state", "problem"),
    [
        ([], {"subnetwork": None}, "network.subnetwork: ERROR: The resource was not found"),
        ([], {"routers": []}, "no Cloud NAT serves"),
        (
            [],
            {"routers": [{"network": "vpc", "nats": [OTHER_NAT]}, {"network": "other", "nats": [{}]}]},
            "no Cloud NAT serves",
        ),
        ([("10.128.0.0/20", "10.128.0.0/24")], {}, "add 10.128.0.0/20"),
        ([NO_NAT, ("provisioning: spot", "image: global/images/baked")], {}, "turn on Private Google Access"),
        ([("alerts:", "storage: {bucket: gs://mine/}\nalerts:")], {}, "storage.bucket: ERROR: not found"),
        (
            [("alerts:", "storage: {bucket: mine}\nalerts:")],
            {"buckets": {"mine": {"name": "mine"}}},
            "uniform bucket-level access",
        ),
    ],
)
def test_a_project_in_which_it_cannot_work_is_refused_before_anything_is_made(
    project, changes, state, problem
):
    edit(project, *changes)
    project.state |= state
    assert problem in project.run("deploy")
    assert project.changes() == []


def test_a_new_account_and_a_broken_log_stream_are_waited_out(project):
    project.state["failures"] = {"projects add-iam-policy-binding": 3, "builds submit": 2, "builds log": 1}
    project.state["statuses"] = ["QUEUED", "WORKING"]
    assert project.run("deploy") is None
    assert (project.pauses, len(project.state["builds"])) == ([1, 2, 3, 1, 2, 1, 2], 1)


@pytest.mark.parametrize(
    "command",
    [
        "services enable",
        "storage buckets create",
        "iam service-accounts create",
        "projects add-iam-policy-binding",
        "builds submit",
    ],
)
def test_a_failing_command_stops_the_deploy_with_its_words_and_the_next_deploy_goes_on(project, command):
    project.state["failures"] = {command: 100}
    assert project.run("deploy") == f"ERROR: (gcloud) {command} was refused"
    assert project.state["builds"] == []
    project.state["failures"] = {}
    assert project.run("deploy") is None


def test_a_failed_build_is_an_error_that_says_where_to_look(project):
    project.state["statuses"] = ["WORKING", "FAILURE"]
    assert "FAILURE. `gcloud builds log build-1` says why" in project.run("deploy")
    assert "is deployed" not in project.output


def test_without_gcloud_the_message_says_so(project):
    (project.folder / "bin/gcloud").unlink()
    assert "gcloud is not installed" in project.run("deploy")


_PARSE = """
import json, sys
from googlecloudsdk import gcloud_main
cli = gcloud_main.CreateCLI([])
for words in json.load(sys.stdin):
    cli.top_element._parser.parse_args(words)
    print("parsed")
"""


def test_the_real_gcloud_can_parse_every_command(with_gcloud_library, project):
    edit(
        project,
        ("alerts:", "storage: {bucket: mine}\nimage: true\nalerts:"),
        (
            "partitions:",
            "  tpu: {kind: tpu, accelerator_type: v3-8, runtime_version: r, zones: us-central1-a}\npartitions:",
        ),
    )
    commands = []
    for command in ("deploy", "destroy", "image build"):
        assert project.run(*command.split(), "--dry-run") is None
        commands += [shlex.split(line)[2:] for line in project.output.splitlines() if line.startswith("$ ")]
    done = with_gcloud_library(_PARSE, json.dumps([*commands, ["builds", "list", "--no-such-flag"]]))
    assert done.stdout.count("parsed") == len(commands) > 50, done.stderr
    assert "--no-such-flag" in done.stderr
