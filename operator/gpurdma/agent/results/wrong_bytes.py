"""Remembers wrong bytes for the rest of the boot. They come and go, so a good retry proves nothing."""

from gpurdma.diagnosis.breakage import wrong_bytes
from gpurdma.diagnosis.outcomes import Machine
from gpurdma.model.observations import Pair
from gpurdma.model.resource import Status


def with_new_wrong_bytes(planned: Status, fresh: Status) -> Status:
    """Add to each planned pair the paths on which a probe has just seen wrong bytes, in any of its tests."""
    probed = Machine(fresh)

    def marked(pair: Pair) -> Pair:
        tried = probed.pairs.get(pair.gpu, {}).get(pair.nic)
        seen = wrong_bytes(probed.nic(tried), tried) if tried else ()
        return pair.but(wrong_bytes=sorted({*seen, *(pair.wrong_bytes or ())}) or None)

    return planned.but(pairs=list(map(marked, planned.known_pairs)))


def with_known_wrong_bytes(planned: Status, known: Status) -> Status:
    """Carry what is remembered over to a new scan of the same boot."""
    remembered = {(pair.gpu, pair.nic): pair for pair in known.known_pairs if pair.wrong_bytes}

    def marked(pair: Pair) -> Pair:
        earlier = remembered.get((pair.gpu, pair.nic))
        # ACS can send a transfer astray, and is the one cause that is often mended after the boot.
        if earlier is None or (earlier.acs_redirect and pair.acs_redirect == []):
            return pair
        return pair.but(wrong_bytes=earlier.wrong_bytes)

    return planned.but(pairs=list(map(marked, planned.known_pairs)))
