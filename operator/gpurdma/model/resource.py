"""The GpuRdmaCapability resource. `gpurdma probe -o json` prints the same object."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gpurdma.model.base import Line, Model, Time, Word, at_most
from gpurdma.model.conclusions import Conclusions
from gpurdma.model.history import MOST_ENTRIES, Entry
from gpurdma.model.last_check import LastCheck
from gpurdma.model.memory import MOST_MEMORY_BYTES, AgentState
from gpurdma.model.observations import Observations
from gpurdma.model.task import FailedCheck, Task, TaskAnswer
from gpurdma.model.users import MOST_USERS, User
from gpurdma.model.vocabulary import API_VERSION, KIND
from gpurdma.model.watching import CheckRequest, ClearRequest


class Spec(Model):
    """What a user asks of a node's agent."""

    probe_request: Line = Field("", description="Any new value asks for a probe now.")
    relearn_request: Line | None = Field(None, description="Any new value starts the baseline anew.")
    clear_request: ClearRequest | None = Field(
        None, description="Written by `verify`, to end lasting faults."
    )
    paused: bool = Field(False, description="Stops probing. The verdict stays as long as its grounds do.")
    check: Task | None = Field(
        None, description="The operator's: this node's part in a running GpuRdmaCheck."
    )
    last_check: LastCheck | None = Field(
        None, description="The operator's: what checks have shown of this node so far."
    )
    failed_check: FailedCheck | None = Field(
        None, description="The operator's: a check has blamed this node. Remove it to lift the blame."
    )


class Status(Observations, Conclusions):
    """A node's report."""

    last_probe_time: Time | None = Field(None, description="When the last probe ended.")
    last_heartbeat_time: Time | None = Field(
        None, description="When the agent last wrote, by the node's clock."
    )
    fingerprint: Word | None = Field(
        None, description="A digest of the boot, the drivers and the modules that the results hold for."
    )
    observed_probe_request: Line | None = Field(
        None, description="The last spec.probeRequest that was served."
    )
    observed_relearn_request: Line | None = Field(
        None, description="The last spec.relearnRequest that was served."
    )
    observed_clear_request: Line | None = Field(
        None, description="The id of the last spec.clearRequest that was served."
    )
    check_request: CheckRequest | None = Field(None, description="The agent asks for a link check.")
    history: Annotated[list[Entry], at_most(maxItems=MOST_ENTRIES)] | None = Field(
        None, description="What has happened on the node, oldest first."
    )
    users: Annotated[list[User], at_most(maxItems=MOST_USERS)] | None = Field(
        None,
        description="The pods that have a GPU open. Absent where there are none, or the agent cannot see them.",
    )
    agent: AgentState | None = Field(None, description="The GPUs that wait for a test.")
    memory: Annotated[str, at_most(maxLength=MOST_MEMORY_BYTES)] | None = Field(
        None, description="The agent's own, to resume from: JSON, compressed with zlib and in base64."
    )
    check: TaskAnswer | None = Field(None, description="The agent's answer to spec.check.")


class Capability(Model):
    """A GpuRdmaCapability."""

    api_version: str = API_VERSION
    kind: Literal["GpuRdmaCapability"] = KIND
    metadata: dict[str, Any] = Field(default_factory=dict)
    spec: Spec = Field(default_factory=Spec, description="What is asked of the node's agent.")
    status: Status | None = Field(None, description="The verdict, and the observations that it rests on.")

    @property
    def name(self) -> str:
        return str(self.metadata.get("name", ""))
