"""The libraries and tools for which there is only advice."""

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.row import NO_FALLBACK, Row

_TITLES = {
    "mscclpp": "MSCCL++",
    "mori": "MORI",
    "verbs": "libibverbs",
    "rdma-shared-device-plugin": "the RDMA shared device plugin",
    "gdrcopy": "GDRCopy",
}
_SIGNS = {
    "mscclpp": Signs(variables=("MSCCLPP_",), image="mscclpp"),
    "mori": Signs(command=r"\bmori(?:io)?(?:connector)?\b", variables=("MORI_",)),
}

_ADVICE = [
    Row("mscclpp", "0.7 and later", "nvidia peermem-only exports",
        f"{NO_FALLBACK} It has no switch for that: mend dma-buf."),
    Row("mscclpp", "0.7 and later", "nvidia peermem-only !exports",
        "Without dma-buf it refuses buffers from cuMemCreate; those from cudaMalloc work."),
    Row("mscclpp", "all", "amd dmabuf-only", "On ROCm it uses only ibv_reg_mr, which fails here. It needs peer memory."),
    Row("mori", "1.2.1, at least", "amd capable no-atomics",
        "It asks for remote atomic access, which these NICs lack, so its registrations fail with EINVAL."),
    Row("verbs", "all", "dmabuf data-direct",
        "Data Direct takes a dma-buf only from offset 0, and else answers EOPNOTSUPP. Align buffers to 2 MiB."),
    Row("rdma-shared-device-plugin", "all", "capable mlx5 lacks-modules",
        "It hands a NIC to pods only when all of its device files exist. Load {modules} before it starts."),
    Row("gdrcopy", "all", "gdrdrv",
        "GDRCopy's driver is loaded. Its CPU mapping of GPU memory cannot be registered with a NIC (EFAULT): "
        "register the device pointer or a dma-buf."),
]  # fmt: skip

LIBRARIES = [
    Library(
        name=name,
        title=title,
        signs=_SIGNS.get(name, Signs()),
        advice=[row for row in _ADVICE if row.library == name],
        for_every_job=name not in _SIGNS,
    )
    for name, title in _TITLES.items()
]
