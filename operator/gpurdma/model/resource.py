"""The GpuRdmaCapability resource. `gpurdma probe -o json` prints the same object."""

from typing import Any, Literal

from pydantic import Field

from gpurdma.model.base import Line, Model, Time, Word
from gpurdma.model.conclusions import Conclusions
from gpurdma.model.memory import AgentMemory
from gpurdma.model.observations import Observations
from gpurdma.model.task import FailedCheck, Task, TaskAnswer
from gpurdma.model.vocabulary import API_VERSION, KIND


class Spec(Model):
    """What a user asks of a node's agent."""

    probe_request: Line = Field("", description="Any new value asks for a probe now.")
    paused: bool = Field(False, description="Stops probing. The verdict stays as long as its grounds do.")
    check: Task | None = Field(
        None, description="The operator's: this node's part in a running GpuRdmaCheck."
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
    agent: AgentMemory | None = Field(None, description="What the agent resumes from after a restart.")
    check: TaskAnswer | None = Field(None, description="The agent's answer to spec.check.")


class Capability(Model):
    api_version: str = API_VERSION
    kind: Literal["GpuRdmaCapability"] = KIND
    metadata: dict[str, Any] = Field(default_factory=dict)
    spec: Spec = Field(default_factory=Spec, description="What is asked of the node's agent.")
    status: Status | None = Field(None, description="The verdict, and the observations that it rests on.")

    @property
    def name(self) -> str:
        return str(self.metadata.get("name", ""))
