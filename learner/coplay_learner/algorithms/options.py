"""The options that Coplay's own algorithms share."""

from typing import Annotated, Any, Literal, Self

import torch
from gymnasium.spaces import Space
from pydantic import Field, model_validator
from torch import nn

from coplay import plugins
from coplay.codec.actions import leaves
from coplay.errors import InvalidArgumentError
from coplay.hints import brief, suggest
from coplay.observations import has_images, has_only_stacks
from coplay.specs import Spec
from coplay.validation import Options
from coplay_learner.nn.layers import Activation
from coplay_learner.nn.optimizer import Method
from coplay_learner.nn.readers import ImageReader, is_grid

Width = Annotated[int, Field(ge=1, le=8192)]


class NetworkOptions(Options):
    """The options that every built-in algorithm has."""

    hidden: list[Width] = Field([64, 64], max_length=16)
    """The number of units in each hidden layer of each network."""
    activation: Activation = "tanh"
    """The hidden layers' activation: "tanh" or "relu"."""
    agent_ids: bool = True
    """Whether the networks see which agent they act for, as a one-hot after its observation."""
    share_weights: bool = True
    """Whether all agents use the same networks. If false, each agent has its own."""
    heading: str = ""
    """An observation part, such as "prey". Each agent then sees and acts in a frame whose x axis
    points at that part's first entity, which needs actions in [-1, 1]^2."""
    close_up: float = Field(0.0, ge=0)
    """With a `heading`, agents also see distances, and a magnified view of what is within this
    distance, in the observation's units. 0 adds neither."""
    polar: list[Annotated[int, Field(ge=0)]] = Field([])
    """The indices of an angle and a distance in a continuous action, such as [1, 2]. They are then
    learnt as a point in the plane."""
    learning_rate: float = Field(1e-3, gt=0)
    """The optimiser's step size."""
    optimizer: Method = "adam"
    """Either "adam" or "soap" (Vyas et al., 2024), whose gradient steps cost more and achieve more.
    SOAP needs all agents to share their weights, and suits minibatches of thousands of samples at a
    rate near 0.008."""
    decay_steps: int = Field(0, ge=0)
    """The steps over which the learning rate falls linearly to a twentieth, whatever the length of
    the run. 0 keeps it constant."""
    max_grad_norm: float = Field(0.5, ge=0)
    """The largest norm of each network's gradient, beyond which it is clipped. 0 does not clip."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor, by which a reward counts less for each step that it lies ahead."""
    reward_scale: float = Field(1.0, gt=0)
    """A factor on the rewards that are learnt from. Reported returns are not scaled."""

    @model_validator(mode="after")
    def _check_transforms(self) -> Self:
        if self.polar and (self.heading or len(self.polar) != 2):
            raise ValueError("algorithm.polar needs two places, and no algorithm.heading")
        if self.close_up and not self.heading:
            raise ValueError("algorithm.close_up needs an algorithm.heading")
        return self

    def compute_type(self, device: torch.device) -> torch.dtype:
        """Returns the type in which layers compute while they train."""
        return torch.float32


class ReplayOptions(NetworkOptions):
    """The options of the algorithms that learn from a replay."""

    activation: Activation = "relu"
    """The hidden layers' activation: "tanh" or "relu"."""
    tau: float = Field(0.01, gt=0, le=1)
    """The share of the way to the trained networks that target networks move at each update."""
    batch_size: int = Field(128, ge=1, le=1_000_000)
    """The transitions that an update draws from the replay, for each task."""
    updates: int = Field(1, ge=1)
    """The number of updates after each step of all the copies."""
    replay_size: int = Field(100_000, ge=1, le=10**10)
    """The size of the replay, in steps of one copy. The end of an episode takes one more."""
    warmup_steps: int = Field(10_000, ge=0)
    """The steps of random play before learning starts."""


class PolicyOptions(NetworkOptions):
    """The options of the algorithms whose policy may have memory or attention."""

    recurrent: bool = False
    """Whether the policy's last hidden layer is a GRU, whose memory is cleared with each episode.
    Critics have no memory."""
    encoder: str = "auto"
    """What reads observations: "flat" for the `hidden` layers alone, "conv" for convolutions, or
    your own "package.module:name". "auto" is "conv" if all agents have one observation space with
    an image, and otherwise "flat"."""
    flat_stacks: bool = False
    """Whether a stack of frames with channels, which is a Box of four axes, is read as flat numbers
    and not as an image. It is true for runs of Coplay 0.3."""
    attend: list[str] = Field([])
    """Observation parts that the policy reads as sets, by attention, such as ["enemies", "allies"].
    Its weights then fit any count of those entities."""
    point_at: str = ""
    """One of the parts in `attend`, among whose entities the last discrete actions then choose. A
    new run is refused if some agent's actions aim at others, as a medivac's do."""
    entity_width: int = Field(16, ge=1, le=1024)
    """The size of the vector that describes each entity of the parts in `attend`."""
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    """The type in which layers multiply during training: "float32", "bfloat16", or "auto" for
    bfloat16 if the hardware has instructions for it. Weights are always stored, evaluated and
    played in float32."""

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.recurrent and not self.hidden:
            raise ValueError("algorithm.recurrent needs a layer in algorithm.hidden")
        if self.point_at and self.point_at not in self.attend:
            raise ValueError("algorithm.point_at should be one of algorithm.attend")
        if self.encoder not in ("auto", "flat", "conv") and ":" not in self.encoder:
            raise ValueError(
                f"algorithm.encoder is {brief(self.encoder)}, but should be 'auto', 'flat', 'conv' "
                "or 'package.module:name'"
            )
        if self.encoder not in ("auto", "flat") and self._needs_flat_rows:
            raise ValueError("algorithm.encoder cannot go with algorithm.attend, heading or polar")
        return self

    @property
    def _needs_flat_rows(self) -> bool:
        return bool(self.attend or self.heading or self.polar)

    def uses_reader(self, spec: Spec) -> bool:
        """Says whether the observations go to a reader, in place of plain layers."""
        if self.encoder != "auto":
            return self.encoder != "flat"
        if self.flat_stacks and has_only_stacks(spec):
            return False
        return has_images(spec) and _observe_alike(spec) and not self._needs_flat_rows

    def make_reader(self, space: Space[Any]) -> nn.Module:
        """Makes the reader that `encoder` names. One from outside Coplay is imported."""
        if self.encoder in ("auto", "conv"):
            return ImageReader(
                space, every_grid=self.encoder == "conv", stacks=not self.flat_stacks
            )
        reader: nn.Module = plugins.load(self.encoder)(space)
        return reader

    def compute_type(self, device: torch.device) -> torch.dtype:
        if self.precision == "bfloat16" or (self.precision == "auto" and _has_bfloat16(device)):
            return torch.bfloat16
        return torch.float32

    def check(self, spec: Spec) -> None:
        """Raises an error unless the environment has the parts that these options name."""
        if self.uses_reader(spec) and not _observe_alike(spec):
            raise InvalidArgumentError(
                f"algorithm.encoder needs one observation space, but the agents of {spec.name} "
                "have several: give each kind of agent a team of its own, in env.teams"
            )
        space = spec.agents[0].observation_space
        if self.encoder == "conv" and not any(map(is_grid, leaves(space))):
            raise InvalidArgumentError(
                f"algorithm.encoder is 'conv', but {spec.name} observes no Box of two to four axes"
            )
        counts = {part.name: part.entities for part in spec.observation_parts}
        for name in self.attend:
            if name not in counts:
                raise InvalidArgumentError(
                    f"algorithm.attend has {brief(name)}, which is no observation part of "
                    f"{spec.name}: {suggest(name, counts)}"
                )
        if self.point_at and spec.num_choices <= counts[self.point_at]:
            raise InvalidArgumentError(
                f"algorithm.point_at needs discrete actions, with one for each of "
                f"{self.point_at!r} and others before those, which {spec.name} does not have"
            )


def _observe_alike(spec: Spec) -> bool:
    return all(agent.observation_space == spec.agents[0].observation_space for agent in spec.agents)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
