"""The one place where Google's errors become causes. `planning.endings` has each cause's policy."""

from collections.abc import Iterable
from enum import StrEnum

from shared.messages import one_line


class Cause(StrEnum):
    CAPACITY = "capacity"
    QUOTA = "quota"
    LIMIT = "limit"  # one of cluster.yaml's own
    THROTTLED = "throttled"
    TRANSIENT = "transient"  # the call may or may not have taken effect
    INVALID = "invalid"
    DENIED = "denied"
    EXISTS = "exists"
    MISSING = "missing"


class CloudError(Exception):
    def __init__(self, cause: Cause, text: str) -> None:
        self.cause = cause
        self.text = one_line(text)
        super().__init__(self.text)

    @property
    def passing(self) -> bool:
        return self.cause in (Cause.THROTTLED, Cause.TRANSIENT)


# Codes are compared without case or underscores. The first cause with a match wins.
_BY_CODE = (
    (Cause.THROTTLED, ("ratelimitexceeded", "concurrentoperations", "operationrateexceeded")),
    (Cause.EXISTS, ("alreadyexists",)),
    (Cause.QUOTA, ("quotaexceeded",)),
    (Cause.CAPACITY, ("resourcepoolexhausted", "insufficientcapacity", "stockout")),
    (Cause.TRANSIENT, ("internalerror", "backenderror", "resourcenotready")),
)
_BY_STATUS = {
    401: Cause.DENIED,
    403: Cause.DENIED,
    404: Cause.MISSING,
    409: Cause.EXISTS,
    429: Cause.THROTTLED,
}
_BY_RPC_CODE = {
    3: Cause.INVALID,
    5: Cause.INVALID,
    6: Cause.EXISTS,
    7: Cause.DENIED,
    8: Cause.CAPACITY,  # the TPU API uses it for quota too
    9: Cause.CAPACITY,  # too little reserved capacity
    13: Cause.CAPACITY,  # how Spot stockouts have appeared
}


def from_compute(status: int, codes: Iterable[str], text: str) -> CloudError:
    """From an HTTP reply or an operation. Codes come first: a 503 can be a stockout, and a 403 a rate limit."""
    plain = " ".join(codes).replace("_", "").lower()
    for cause, marks in _BY_CODE:
        if any(mark in plain for mark in marks):
            return CloudError(cause, text)
    otherwise = Cause.INVALID if 400 <= status < 500 and status not in (408, 499) else Cause.TRANSIENT
    return CloudError(_BY_STATUS.get(status, otherwise), text)


def from_tpu_reply(status: int, codes: Iterable[str], text: str) -> CloudError:
    """The TPU API answers 429 to stockouts and quota as well, and marks only its rate limits."""
    codes = list(codes)
    return from_compute(status, [*codes, "stockout"] if status == 429 else codes, text)


def from_tpu_operation(code: int, text: str) -> CloudError:
    return CloudError(_BY_RPC_CODE.get(code, Cause.TRANSIENT), text)
