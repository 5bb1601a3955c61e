"""An admin's changes to cluster.yaml in a random history."""

import json
from functools import cache

import yaml

_ZONES = [["f", "a", "b"], ["b", "f"], ["f"]]


@cache
def _as_json(text):
    return json.dumps(yaml.safe_load(text))


class Edits:
    def __init__(self, world, chance):
        self._rollouts = world.rollouts
        self._chance = chance
        self._first = self._rollouts.working
        self.events = [
            *(self.shrink, self.shrink, self.remove_nodeset, self.new_zones, self.new_hardware),
            *(self.first_config, self.break_config, self._rollouts.start_functions_cold),
        ]

    def _edit(self, name, change):
        document = json.loads(_as_json(self._rollouts.working))
        if name in document["nodesets"]:
            change(document["nodesets"][name], document)
            self._rollouts.apply(json.dumps(document))

    def shrink(self):
        name, hosts = self._chance.choice([("cpu", 1), ("cpu", 1), ("tpu", 2)])

        def change(nodeset, _):
            nodeset["dynamic_nodes"] = hosts * self._chance.randint(
                1, max(nodeset["dynamic_nodes"] // hosts - 1, 1)
            )

        self._edit(name, change)

    def remove_nodeset(self):
        name = self._chance.choice(["cpu", "tpu", "one"])

        def change(_, document):
            if len(document["nodesets"]) > 1:
                del document["nodesets"][name]
                partitions = document["partitions"]
                for each in partitions.values():
                    each["nodesets"] = [other for other in each["nodesets"] if other != name]
                document["partitions"] = {key: each for key, each in partitions.items() if each["nodesets"]}

        self._edit(name, change)

    def new_zones(self):
        zones = [f"us-central1-{letter}" for letter in self._chance.choice(_ZONES)]
        self._edit(self._chance.choice(["cpu", "cpu", "tpu"]), lambda nodeset, _: nodeset.update(zones=zones))

    def new_hardware(self):
        self._edit("cpu", lambda nodeset, _: nodeset.update(machine_type="n2-highmem-4"))

    def first_config(self):
        self._rollouts.apply(self._first)

    def break_config(self):
        text = self._rollouts.working
        faulty = [
            None,
            "",
            "nodesets: [",
            text.replace("dynamic_nodes", "dynamic"),
            text.replace("lab", "other"),
        ]
        self._rollouts.stored = self._chance.choice(faulty)
