"""The classes of SMAC and SMACv2, for PyMARL-style trainers. See docs/guides/other-trainers.md."""

from coplay.smac.multi_agent_env import MultiAgentEnv
from coplay.smac.starcraft2_env import StarCraft2Env
from coplay.smac.wrapper import StarCraftCapabilityEnvWrapper

__all__ = ["MultiAgentEnv", "StarCraft2Env", "StarCraftCapabilityEnvWrapper"]
