"""UCX, on which NIXL and most MPIs run."""

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.ucx import variables
from gpurdma.diagnosis.libraries.ucx.advice import ADVICE
from gpurdma.diagnosis.libraries.ucx.log import LOG
from gpurdma.diagnosis.libraries.ucx.map import device_map

LIBRARY = Library(
    name="ucx",
    title="UCX",
    # Jobs of NCCL's often set UCX's variables too, to keep MPI off the rails, so those are no sign.
    signs=Signs(command="ucx_perftest", mapped=("libucp", "libuct"), serves_launchers=True),
    rules=variables.RULES,
    reads=variables.READS,
    gid_variables=[variables.GID],
    meaning=variables.ternary,
    advice=ADVICE,
    device_map=device_map,
    log=LOG,
)
