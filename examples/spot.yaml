# Spot CPUs that fall back to other types, and then to on-demand, within a limit.
version: 1
name: spot
project: my-project
region: us-central1
network: {create: true}
controller:
  vm: {zone: us-central1-a}
login:
  main: {zone: us-central1-a}
os_login: true
accounting: true
packages: [openmpi-bin]
limits: {vcpus: 6000}
nodesets:
  cpu:
    machine_type: c2-standard-30
    zones: [us-central1-a, us-central1-b, us-central1-f]
    dynamic_nodes: 200
    smt: false
    provisioning: spot
    fallbacks:
      - {machine_type: n2-standard-32}
      - {provisioning: standard}
    placement: job
partitions:
  batch: {nodesets: [cpu], default: true, exclusive: true}
