"""What Slurm should hear about a node."""

from functions.model.machines import Phase
from functions.model.records import MachineRef, Record, Stage
from functions.planning.facts import Facts
from functions.planning.lifecycle import NodeMachines, is_kept_early
from shared.messages import Feedback, Made, one_line, traits_of
from shared.nodes import Node


def about(node: Node, record: Record, own: NodeMachines, facts: Facts) -> Feedback | None:
    want, launch, attempt, live = record.want, record.launch, record.attempt, own.live
    if not launch:
        gone = want.down and own.clear and not attempt
        return Feedback("gone", node, want.stamp, made=_made(own.last)) if gone else None
    # A loss beside a live machine is a double too: the live one may be the one that has the job.
    if len(live) > 1 or (live and launch.stage is Stage.LOST):
        one = next((m for m in live if record.machine and m.ref.id == record.machine.id), live[0])
        addresses = one.addresses if one.usable else ()
        text = "the node has had two machines"
        return Feedback("double", node, want.stamp, one.ref.id, addresses, text, made=_made(one.ref))
    if launch.stage is Stage.FAILED:
        return Feedback("failed", node, want.stamp, text=launch.error, until=launch.until, fits=launch.fits)
    if launch.stage is Stage.LOST:
        return Feedback("lost", node, want.stamp, launch.lost, text=launch.error, made=_made(own.last))
    settled = launch.stage is Stage.RUNNING or (attempt and is_kept_early(attempt, launch))
    if live and settled and not launch.peers and live[0].usable:
        ref = live[0].ref
        made = _made(ref) if ref.generation != want.stamp and not launch.shares else None
        return Feedback("up", node, want.stamp, ref.id, live[0].addresses, made=made)
    if attempt and attempt.id in facts.queued:
        text = one_line(f"{attempt.offer}: {facts.queued[attempt.id]}")
        return Feedback("queued", node, want.stamp, text=text)
    if live and live[0].phase is Phase.QUEUED and not attempt:
        return Feedback("queued", node, want.stamp, text=f"{live[0].ref.name} is {live[0].status}")
    return None


def _made(machine: MachineRef | None) -> Made | None:
    return Made(machine.generation, machine.created, **traits_of(machine)) if machine else None
