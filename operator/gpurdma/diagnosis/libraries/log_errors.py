"""The errors of verbs as libraries print them: a completion's status, an errno, and an asynchronous event."""

from collections.abc import Iterator

from gpurdma.diagnosis.libraries.log_facts import Clue, Fact, Failure, FailureKind

_STATUSES: dict[int, tuple[FailureKind, str]] = {
    1: ("refused", "local length error"),
    2: ("transfer", "local QP operation error"),
    4: ("protection", "local protection error"),
    5: ("flushed", "work request flushed"),
    7: ("transfer", "bad response"),
    8: ("refused", "local access error"),
    9: ("refused", "remote invalid request"),
    10: ("refused", "remote access error"),
    11: ("protection", "remote operation error"),
    12: ("retries", "transport retry counter exceeded"),
    13: ("transfer", "RNR retry counter exceeded"),
}
"""The values of `enum ibv_wc_status`, worded as by `ibv_wc_status_str`."""

_OTHER_WORDINGS = {
    "transport retry count exceeded": 12,
    "wr flushed": 5,
    "invalid request": 9,
    "receive-no-ready": 13,
}

_ERRNOS = {
    14: ("EFAULT", "Bad address"),
    12: ("ENOMEM", "Cannot allocate memory"),
    22: ("EINVAL", "Invalid argument"),
    11: ("EAGAIN", "Resource temporarily unavailable"),
    95: ("EOPNOTSUPP", "Operation not supported"),
    93: ("EPROTONOSUPPORT", "Protocol not supported"),
    1: ("EPERM", "Operation not permitted"),
    13: ("EACCES", "Permission denied"),
    110: ("ETIMEDOUT", "Connection timed out"),
    101: ("ENETUNREACH", "Network is unreachable"),
    113: ("EHOSTUNREACH", "No route to host"),
    19: ("ENODEV", "No such device"),
    61: ("ENODATA", "No data available"),
    99: ("EADDRNOTAVAIL", "Cannot assign requested address"),
    5: ("EIO", "Input/output error"),
    524: ("ENOTSUPP", "Unknown error 524"),
}
"""Linux's own numbers and wording, whatever system the log is read on."""

_FATAL_EVENTS: dict[str, FailureKind] = {
    "local access violation work queue error": "refused",
    "invalid request local work queue error": "refused",
    "local work queue catastrophic error": "transfer",
    "local catastrophic error": "transfer",
}


def failed_completion(status: int, vendor_error: int | None = None) -> Failure:
    """Describe a completion by its status."""
    kind, words = _STATUSES.get(status, ("transfer", "an error"))
    vendor = f", vendor error {vendor_error}" if vendor_error else ""
    return Failure(kind=kind, message=f"{words} (status {status}{vendor})")


def worded_completion(text: str, vendor_error: int | None = None) -> Failure:
    """Describe a completion whose status is given only in words, somewhere in this text."""
    lower = text.lower()
    wordings = {words.lower(): status for status, (_, words) in _STATUSES.items()} | _OTHER_WORDINGS
    for words, status in wordings.items():
        if words in lower:
            return failed_completion(status, vendor_error)
    return Failure(kind="transfer", message="a failed completion")


def failed_call(kind: FailureKind, call: str, text: str) -> Failure:
    """Describe a call that failed, with the errno that is worded somewhere in this text."""
    number = next((number for number, (_, words) in _ERRNOS.items() if words in text), 0)
    return failed_with_errno(kind, call, number)


def failed_with_errno(kind: FailureKind, call: str, number: int) -> Failure:
    """Describe a call that failed, by its errno's number."""
    if number not in _ERRNOS:
        return Failure(kind=kind, message=f"a failure of {call}")
    name, words = _ERRNOS[number]
    return Failure(kind=kind, message=f'"{words}" ({name}) from {call}', errno=name)


def event_facts(text: str, nic: str | None) -> Iterator[Fact]:
    """Read an asynchronous event. Most are routine, and a port that drops may be one that the job does not use."""
    if "port error" in text:
        yield Clue("port-down", nic)
    for words, kind in _FATAL_EVENTS.items():
        if words in text:
            yield Failure(kind=kind, message=f'the event "{words}"', nic=nic)
