# Scarce hardware: a reservation first, then a queue; a tightly coupled CPU partition; and TPUs.
version: 1
name: ml
project: my-project
region: us-central1
limits: {gpus: 32, tpu_chips: 32}
nodesets:
  h100:
    machine_type: a3-highgpu-8g
    zones: [us-central1-a]
    dynamic_nodes: 8
    reservation: projects/shared-capacity/reservations/h100
    fallbacks:
      - {provisioning: flex_start}   # waits in Google's queue, and runs for the job's time limit
    queue_timeout: 14400
    boot_disk: {size_gb: 200, type: pd-ssd}
  mpi:
    machine_type: c2-standard-60
    zones: [us-central1-a, us-central1-b]
    dynamic_nodes: 40
    limits: {vcpus: 1200}
    smt: false
    bandwidth_tier: tier_1
    placement: {per: job, max_distance: 2}
  v5p:
    kind: tpu
    tpu_version: v5p
    topology: 2x2x4                  # 16 chips on 4 hosts
    runtime_version: v2-alpha-tpuv5
    zones: [us-central1-a]
    dynamic_nodes: 8
    provisioning: spot
    queued: true
    disks: [{source: datasets, read_only: true}]
  desks:
    kind: external                   # machines of your own: slurmd -Z --conf Feature=desks
    dynamic_nodes: 20
partitions:
  gpu: {nodesets: [h100]}
  mpi: {nodesets: [mpi], default: true, exclusive: true}
  tpu: {nodesets: [v5p]}
  desks: {nodesets: [desks]}
