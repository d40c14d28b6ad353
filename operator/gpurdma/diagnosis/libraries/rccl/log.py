"""RCCL's log. It calls itself NCCL in every line but that of its version, so NCCL's lines serve for the rest."""

from gpurdma.diagnosis.libraries.log_format import Line, LogFormat, nccl_style_origin, tells

LOG = LogFormat(
    lines=(Line(marker=b"RCCL version", read=tells()),),
    origin=nccl_style_origin("NCCL"),
    switch="NCCL_DEBUG=INFO",
    mentions=(b"rccl",),
)
