"""Compute Engine's operations, and making the things that a create request needs first."""

import uuid
from collections.abc import Iterable

from functions.model import errors
from functions.model.api import Api, Json, unless_missing
from functions.model.errors import Cause, CloudError
from functions.model.machines import Outcome, request_id
from functions.model.records import Attempt

_SENDS_PER_REQUEST_ID = 4
_SUMMARY = "VM_MIN_COUNT_NOT_REACHED"


def error_in(errors_field: Json, status: int = 400) -> CloudError | None:
    # The summary that too few VMs were made comes first, but its cause matters more. The status is the summary's.
    faults = sorted(errors_field.get("errors", ()), key=lambda fault: fault.get("code") == _SUMMARY)
    texts = dict.fromkeys(fault.get("message") or fault.get("code", "") for fault in faults[:20])
    codes = {fault.get("code", "") for fault in faults}
    status = 400 if _SUMMARY in codes else status
    return errors.from_compute(status, codes, " ".join(texts)) if faults else None


def error_of(operation: Json) -> CloudError | None:
    return error_in(operation.get("error", {}), operation.get("httpErrorStatusCode", 400))


def bulk_outcome(operation: Json, asked: int, parts: Iterable[Json]) -> Outcome:
    """`parts` are its VMs' own operations, which are read only if it made too few and does not say why.

    Its own target count is no guide, since Google sets that after its first checks.
    """
    counts = operation.get("instancesBulkInsertOperationMetadata", {}).get("perLocationStatus", {}).values()
    made = sum(each.get("createdVmCount", 0) - each.get("deletedVmCount", 0) for each in counts)
    error, left = error_of(operation), made if counts else None
    undone = sum(each.get("deletedVmCount", 0) for each in counts)
    if any(fault.get("code") != _SUMMARY for fault in operation.get("error", {}).get("errors", ())):
        return Outcome(error, left, undone)
    if not error and left in (None, asked):
        return Outcome(None, left)
    text = error.text if error else f"the cloud had room for only {made} of the {asked} VMs"
    return Outcome(next(filter(None, map(error_of, parts)), CloudError(Cause.CAPACITY, text)), left, undone)


def exists(compute: Api, collection: str, params: Json) -> Json | None:
    return unless_missing(compute, f"{collection}.get", params)


def insert(compute: Api, method: str, params: Json, body: Json, attempt: Attempt) -> None:
    """Repeated until the thing is there. A repeat answers with the first operation, which shows if that failed.

    The request id changes now and then, since the thing may have been made and swept away.
    """
    seed = f"{method} {attempt.sends // _SENDS_PER_REQUEST_ID}"
    id_ = uuid.uuid5(uuid.UUID(request_id(attempt)), seed)
    try:
        operation = compute(method, params | {"requestId": str(id_)}, body)
    except CloudError as refusal:
        if refusal.cause is not Cause.EXISTS:
            raise
        return
    if (error := error_of(operation)) and error.cause is not Cause.EXISTS:
        raise error
