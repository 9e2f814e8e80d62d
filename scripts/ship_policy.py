"""Makes a finished run the shipped policy: python scripts/ship_policy.py RUN [NAME]

The shipped folder has the run's config, curve, metrics, summary and last policy, and no more.
"""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

from coplay_learner.config.sources import PRETRAINED
from coplay_learner.store.folder import RunFolder
from coplay_learner.store.kept import INDEX_FORMAT

_DECIMALS = 4


def ship(run: RunFolder, name: str) -> None:
    summary, entry = run.summary(), run.policies.find("latest")
    if summary is None:
        sys.exit(f"{run.path} has not finished")
    shipped = RunFolder(PRETRAINED / name)
    shutil.rmtree(shipped.path, ignore_errors=True)
    policies = shipped.path / "policies"
    policies.mkdir(parents=True)
    for path in (run.config_path, run.curve_path):
        shutil.copy(path, shipped.path)
    shutil.copy(run.path / "policies" / entry.file_name, policies)
    listed = [dataclasses.asdict(dataclasses.replace(entry, best=True))]
    (policies / "index.json").write_text(json.dumps({"format": INDEX_FORMAT, "policies": listed}))
    rows = [{key: round(value, _DECIMALS) for key, value in row.items()} for row in run.rows()]
    shipped.metrics_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    # The summary has the provenance too, and without indents it takes a third of the room.
    shipped.summary_path.write_text(json.dumps(summary, separators=(",", ":")))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    ship(RunFolder(Path(sys.argv[1])), sys.argv[2] if len(sys.argv) == 3 else "battles")
