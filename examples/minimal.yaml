# A whole cluster: a network, a controller that serves /home, and nodes on demand. Log in to the controller.
version: 1
name: mini
project: my-project
region: us-central1
network: {create: true}
controller:
  vm: {zone: us-central1-a}
nodesets:
  cpu: {machine_type: c2-standard-4, zones: [us-central1-a], dynamic_nodes: 20}
partitions:
  batch: {nodesets: [cpu], default: true}
