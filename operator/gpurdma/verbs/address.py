"""An endpoint's address as it travels between nodes. What a partner sends is input, and may be anything."""

import ipaddress
import json

from gpurdma.model.failure import Failure
from gpurdma.model.vocabulary import BAD_CARD
from gpurdma.verbs.endpoint import EndpointAddress

_MOST_QUEUE_PAIRS = 16
_QUEUE_PAIR_NUMBERS = range(1 << 24)
_NUMBERS = {
    "lid": range(0xC000),  # Those above are multicast.
    "psn": range(1 << 24),
    "mtu": (256, 512, 1024, 2048, 4096),
    "reads": range(256),
    "address": range(1 << 63),
    "rkey": range(1 << 32),
}


def address_text(endpoint_address: EndpointAddress) -> str:
    return json.dumps(endpoint_address, separators=(",", ":"))


def parse_address(text: str) -> EndpointAddress:
    """Read a partner's address. Raises Failure unless every field is one that a single port could have."""
    try:
        given = json.loads(text)
        gid = ipaddress.IPv6Address(str(given["gid"]))
        pairs = list(given["qpns"])
        numbers = [(given[name], allowed) for name, allowed in _NUMBERS.items()]
    except (ValueError, KeyError, TypeError) as error:
        raise Failure(BAD_CARD) from error
    numbers += [(number, _QUEUE_PAIR_NUMBERS) for number in pairs]
    address = gid.ipv4_mapped or gid
    if (
        address.is_multicast
        or address.is_unspecified
        or gid.scope_id
        or not 0 < len(pairs) <= _MOST_QUEUE_PAIRS
        or not all(type(number) is int and number in allowed for number, allowed in numbers)
    ):
        raise Failure(BAD_CARD)
    endpoint_address: EndpointAddress = given | {"gid": gid.packed.hex(":", 2)}
    return endpoint_address
