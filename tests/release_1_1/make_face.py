"""Wrote stored/public.json: what release 1.1's manual and examples show. Never run it again.

It ran as a script in a checkout of that release, whose `tests.release_1.make_stored` reads that manual.
"""

import ast
import json
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import agents
from agents.policy import Policy
from tests.release_1 import make_stored, probes
from trainer.policy import LoadedPolicy

ROOT = Path(agents.__file__).parents[1]
STORED = Path(__file__).resolve().with_name("stored")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shown(language, suffix):
    """By place, the manual's blocks in this language, and the examples."""
    found = {path.name: path.read_text() for path in sorted((ROOT / "examples").glob(f"*{suffix}"))}
    for page in PAGES:
        blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        found |= {f"{page.name} {number}": block for number, block in enumerate(blocks, 1)}
    return found


def import_paths():
    paths = set()
    for source in shown("python", ".py").values():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in ("agents", "brains", "trainer"):
                paths |= {f"{node.module}.{name.name}" for name in node.names}
    for page in PAGES:
        paths |= set(re.findall(r"`((?:agents|brains)\.(?!py\b)[\w.]*\w)", page.read_text()))
    return paths


def public_face():
    face, words = make_stored.public_face(), make_stored.named_in_manual()
    face["paths"] = sorted({*face["paths"], *import_paths()})
    sac = agents.SACAgent(probes.specimens()["BrainSpec"])
    face["members"]["SACAgent"] = sorted({*face["members"]["SACAgent"], *face["members"]["DQNAgent"]} & set(dir(sac)))
    face["members"]["agents.policy:Policy"] = sorted(words & set(dir(Policy)))
    face["members"]["trainer.policy:LoadedPolicy"] = sorted(words & set(dir(LoadedPolicy)))
    sections = sac.settings.model_dump(mode="json")
    face["keywords"]["SACAgent"] = sections | sections["hyperparameters"] | sections["network_settings"]
    face["configs"]["sac"] = make_stored.every_key("sac")
    return face | {"written": shown("yaml", ".yaml")}


if __name__ == "__main__":
    if (STORED / "public.json").exists():
        sys.exit("It is stored already.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        (STORED / "public.json").write_text(json.dumps(public_face()) + "\n")
    shutil.copy(ROOT / "examples" / "qr_dqn.py", STORED)
