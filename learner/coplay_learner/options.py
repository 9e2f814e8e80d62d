"""The options that all of Coplay's own algorithms have."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from coplay.validation import Options
from coplay_learner.affine import Activation
from coplay_learner.networks import Widths


class NetworkOptions(Options):
    hidden: Widths = Field([64, 64])
    """The widths of each network's hidden layers."""
    activation: Activation = "tanh"
    """The hidden layers' activation: "tanh" or "relu"."""
    agent_ids: bool = True
    """Whether the networks see which agent they act for."""
    heading: str = ""
    """An observation part. Agents then see and act in a frame that points at its first entity."""
    close_up: float = Field(0.0, ge=0)
    """With a heading, also show distances, and magnify what is within this one. 0 does not."""
    polar: list[Annotated[int, Field(ge=0)]] = Field([])
    """The places in an action of an angle and a distance, which are then learnt as x and y."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's step size."""
    decay_steps: int = Field(0, ge=0)
    """The steps over which the learning rate falls to a twentieth. 0 keeps it constant."""
    max_grad_norm: float = Field(0.5, ge=0)
    """Clips each network's gradient by itself. 0 does not clip."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""
    reward_scale: float = Field(1.0, gt=0)
    """Multiplies rewards for learning. Reported returns are the environment's own."""

    @model_validator(mode="after")
    def _views_fit(self) -> Self:
        if self.polar and (self.heading or len(self.polar) != 2):
            raise ValueError("algorithm.polar needs two places, and no algorithm.heading")
        if self.close_up and not self.heading:
            raise ValueError("algorithm.close_up needs an algorithm.heading")
        return self

    def rate_at(self, steps: int) -> float:
        """It does not depend on the run's length, so that a run can be extended exactly."""
        progress = min(steps / self.decay_steps, 1) if self.decay_steps else 0
        return self.learning_rate * (1 - 0.95 * progress)
