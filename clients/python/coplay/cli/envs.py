"""`coplay envs` lists and describes a server's environments."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

import coplay
from coplay.cli.common import CredentialsOption, ServersOption, print_table

if TYPE_CHECKING:
    from coplay.specs import Part, Spec


def envs(
    name: Annotated[str | None, typer.Argument(help="One environment to describe in full.")] = None,
    servers: ServersOption = None,
    credentials: CredentialsOption = None,
) -> None:
    """List a server's environments, or describe one."""
    with coplay.connect(servers or None, credentials=credentials) as client:
        if name is None:
            _print_list(client.environments())
        else:
            _print_spec(client.describe(name))


def _print_list(specs: "list[Spec]") -> None:
    rows = [
        (s.name, str(s.version), str(s.num_agents), _actions(s), s.description)
        for s in specs
        if not s.unavailable
    ]
    print_table(rows, header=("Name", "Version", "Agents", "Actions", "Description"))
    for reason in dict.fromkeys(spec.unavailable for spec in specs if spec.unavailable):
        names = ", ".join(spec.name for spec in specs if spec.unavailable == reason)
        print(f"\nNot available: {names}\n  because {reason}")


def _print_spec(spec: "Spec") -> None:
    print(f"{spec.name}, version {spec.version}: {spec.description}\n")
    if spec.unavailable:
        print(f"Not available, because {spec.unavailable}\n")
    abilities = ("deterministic", "snapshots", "renders", "replays")
    print_table(
        [
            ("Agents", f"{spec.num_agents}: {', '.join(agent.name for agent in spec.agents)}"),
            ("Actions", _actions(spec)),
            ("Observation", _parts(spec.observation_size, spec.observation_parts)),
            ("State", _parts(spec.state_size, spec.state_parts)),
            ("Info", ", ".join(f"{key} ({how})" for key, how in spec.infos.items())),
            ("Step limit", str(spec.max_episode_steps or "none")),
            ("Abilities", ", ".join(name for name in abilities if getattr(spec, name))),
        ]
    )
    print()
    rows = [
        (
            key,
            json.dumps(spec.options[key]),
            schema.get("description", "") + (" Mutable." if key in spec.mutable_options else ""),
        )
        for key, schema in spec.options_schema.get("properties", {}).items()
    ]
    if spec.options_schema.get("additionalProperties"):
        print("Options are passed to its constructor.")
    else:
        print_table(rows, header=("Option", "Default", "Meaning"))


def _actions(spec: "Spec") -> str:
    kinds = []
    if spec.num_choices:
        kinds.append(f"{spec.num_choices} {'masked choices' if spec.masked else 'choices'}")
    if spec.action_size:
        kinds.append(f"{spec.action_size} floats")
    return " or ".join(kinds)


def _parts(size: int, parts: "tuple[Part, ...]") -> str:
    named = ", ".join(f"{part.name} {part.entities} x {part.size}" for part in parts)
    return f"{size}: {named}" if named else str(size)
