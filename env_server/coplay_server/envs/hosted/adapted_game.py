"""The base of the classes that give another kind of environment a ParallelEnv's methods."""

from typing import Any, Self

ByAgent = dict[Any, Any]
StepResult = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]

SEEDS = 2**31
"""Games that are written in C++, such as OpenSpiel's, take no larger seed."""


class AdaptedGame:
    """Stands in for the unwrapped environment, and forwards other attributes to the real one."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env.unwrapped, "render_mode", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env.unwrapped, name)

    @property
    def unwrapped(self) -> Self:
        return self

    def reset_env(self, seed: int | None = None, **settings: Any) -> Any:
        """Resets the real environment."""
        return self.env.reset(seed=None if seed is None else seed % SEEDS, **settings)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
