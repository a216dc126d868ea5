"""Prints the minimums that pyproject.toml declares, as pins: minimums.py python|build|run|torch"""

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = settings["project"]
extras = project["optional-dependencies"]
torch = extras.pop("torch")
requirements = {
    "python": ["python" + project["requires-python"]],
    "build": settings["build-system"]["requires"],
    "run": project["dependencies"] + [each for extra in extras.values() for each in extra],
    "torch": torch,
}
for requirement in requirements[sys.argv[1]]:
    print(requirement.replace(">=", "==", 1))
