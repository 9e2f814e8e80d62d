"""`coplay export`. Torch loads only once the command runs."""

import logging
import warnings
from pathlib import Path
from typing import Annotated

import typer

from coplay.cli.common import needs_extra
from coplay.errors import InvalidArgumentError
from coplay_learner.cli.shared import CheckpointOption, RunArgument, named_code, set_option


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    checkpoint: CheckpointOption = "latest",
    team: Annotated[
        str | None,
        typer.Option(
            "--team",
            metavar="TEAM",
            help="The team whose policy to write. A run with teams needs it.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        set_option("Name code from outside Coplay that the run needs, so that it may be imported."),
    ] = None,
) -> None:
    """Write a run's policy as an ONNX file.

    The file has the greedy policy with its transforms, action masks and memory, so it takes and
    gives what the environment does. It is written only if onnxruntime plays it as the run's own
    policy plays.
    """
    with needs_extra("learner,export"):
        from coplay_learner.config import sources
        from coplay_learner.policies import playing
        from coplay_learner.policies.export import onnx_file
        from coplay_learner.store import files, folder
        from coplay_learner.training import terminal

    files.check_output(out, ".onnx")
    changes = sources.parse_assignments(assignments or [])
    named = named_code(changes)
    if len(named) < len(changes):
        raise InvalidArgumentError("here --set only names the outside code that the run needs")
    terminal.show_warnings()
    algorithm, chosen = playing.load_algorithm(folder.RunFolder(run), checkpoint, named, team=team)
    # The exporter tells of its own workings, such as optional packages that it does not find.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        model = onnx_file.export(algorithm, chosen.tasks)
    out.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(out) as file:
        file.write(model.SerializeToString())
    terminal.console.print(f"Wrote {out}")
    for kind, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            axes = zip(value.type.tensor_type.shape.dim, ("copies", "agents", ""), strict=False)
            sizes = [str(axis.dim_value or name) for axis, name in axes]
            terminal.console.print(f"  {kind} {value.name}: {' x '.join(sizes)}")
