"""What the agent must remember across its own restarts, beyond the observations."""

from gpurdma.model.base import Model


class AgentMemory(Model):
    pass
