"""Compute Engine's operations, and making the things that a create request needs first."""

import uuid

from functions import errors
from functions.errors import Cause, CloudError
from functions.machines import Api, Json, Outcome, request_id, unless_missing
from functions.records import Attempt

_SENDS_PER_REQUEST_ID = 4


def error_in(errors_field: Json, status: int = 400) -> CloudError | None:
    # The summary that too few VMs were made comes first, but its cause matters more.
    faults = sorted(errors_field.get("errors", ()), key=lambda f: f.get("code") == "VM_MIN_COUNT_NOT_REACHED")
    texts = dict.fromkeys(fault.get("message") or fault.get("code", "") for fault in faults[:20])
    codes = {fault.get("code", "") for fault in faults}
    return errors.from_compute(status, codes, " ".join(texts)) if faults else None


def error_of(operation: Json) -> CloudError | None:
    return error_in(operation.get("error", {}), operation.get("httpErrorStatusCode", 400))


def bulk_outcome(operation: Json) -> Outcome:
    counts = operation.get("instancesBulkInsertOperationMetadata", {}).get("perLocationStatus", {}).values()
    made = sum(each.get("createdVmCount", 0) - each.get("deletedVmCount", 0) for each in counts)
    if error := error_of(operation):
        return Outcome(error, made if counts else None)
    short = made and made < sum(each.get("targetVmCount", 0) for each in counts)
    error = CloudError(Cause.CAPACITY, f"the cloud had room for only {made} of the VMs")
    return Outcome(error if short else None, made or None)


def exists(compute: Api, collection: str, params: Json) -> Json | None:
    return unless_missing(compute, f"{collection}.get", params)


def insert(compute: Api, method: str, params: Json, body: Json, attempt: Attempt) -> None:
    """Repeated until the thing is there. A repeat answers with the first operation, which shows if that failed.

    The request id changes now and then, since the thing may have been made and swept away.
    """
    seed = f"{method} {attempt.sends // _SENDS_PER_REQUEST_ID}"
    try:
        operation = compute(
            method, params | {"requestId": str(uuid.uuid5(uuid.UUID(request_id(attempt)), seed))}, body
        )
    except CloudError as refusal:
        if refusal.cause is not Cause.EXISTS:
            raise
        return
    if (error := error_of(operation)) and error.cause is not Cause.EXISTS:
        raise error
