"""YAML cut at almost any line still parses, so look for what its writer would have put later."""

from gpurdma.model.vocabulary import KIND


def lost_by_a_cut(last: object) -> str | None:
    """What the file's last document lacks, if that shows a cut."""
    if not isinstance(last, dict):
        begun = isinstance(last, str) and "apiVersion: ".startswith(last)
        return "its last document is unfinished" if begun else None
    if "kind" not in last and "apiVersion" in last:
        # kubectl sorts keys, so a List's kind comes after its items.
        return "its kind is missing"
    if last.get("kind") != KIND:
        return None
    status = last.get("status")
    if not isinstance(status, dict) or not (status.keys() & {"gpus", "nics"}):
        return None if status == {} else "the last report has no observations"
    if "conditions" not in status:
        return None  # Written by hand, where an absent observation means "not known".
    if absent := [key for key in ("gpus", "nics", "pairs", "path") if key not in status]:
        return f"status.{absent[0]} is missing"
    gpus = (
        [gpu for gpu in status["gpus"] if isinstance(gpu, dict)] if isinstance(status["gpus"], list) else []
    )
    if any("probedAt" in gpu for gpu in gpus) and "lastProbeTime" not in status:
        return "status.lastProbeTime is missing"
    return None
