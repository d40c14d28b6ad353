"""Numbers of the verbs ABI. pyverbs has them too, in a module that moved between its versions."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyverbs.pyverbs_error import PyverbsError

from gpurdma.model.failure import Failure, errno_symbol

LOCAL_WRITE = 1
REMOTE_WRITE = 2
REMOTE_READ = 4
RELAXED_ORDERING = 1 << 20
NODE_IWARP = 4
QP_TYPE_RC = 2
QP_TYPE_DRIVER = 0xFF
RDMA_WRITE = 0
RDMA_READ = 4
SEND_SIGNALED = 2
LINK_LAYER_INFINIBAND = 1
LINK_LAYER_ETHERNET = 2
PORT_GRH_REQUIRED = 1
GID_TYPE_ROCE_V2 = 2
PKEY_FULL_MEMBER = 0x8000
QP_INIT_PD = 1 << 0
QP_INIT_SEND_OPS = 1 << 6
QP_WITH_RDMA_WRITE = 1 << 0
QP_WITH_RDMA_READ = 1 << 4
EFA_CAN_READ = 1 << 0
EFA_CAN_WRITE = 1 << 3
EFA_QP_SRD = 0
MLX5_DATA_DIRECT = 1

_COMPLETIONS = (
    *("SUCCESS", "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR", "LOC_PROT_ERR", "WR_FLUSH_ERR"),
    *("MW_BIND_ERR", "BAD_RESP_ERR", "LOC_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR"),
    *("RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR", "REM_INV_RD_REQ_ERR", "REM_ABORT_ERR"),
    *("INV_EECN_ERR", "INV_EEC_STATE_ERR", "FATAL_ERR", "RESP_TIMEOUT_ERR", "GENERAL_ERR"),
)


def completion_symbol(status: int) -> str:
    return f"IBV_WC_{_COMPLETIONS[status] if 0 <= status < len(_COMPLETIONS) else status}"


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except PyverbsError as error:
        number = getattr(error, "error_code", -1)
        # pyverbs gives -1 where it has no errno, and passes on some providers' negated ones.
        raise Failure(errno_symbol(abs(number)) if number not in (-1, 0) else "VerbsError") from error
