"""pyproject.toml, uv.lock and environment.yml describe one environment."""

import re
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LOCK = tomllib.loads((ROOT / "uv.lock").read_text())
LOCKED_HBNLIB = next(package for package in LOCK["package"] if package["name"] == "hbnlib")
REQUIRED = [Requirement(line) for line in PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"]["dev"]]
VERSIONS = {package["name"]: package["version"] for package in LOCK["package"]}
LOCKED = {
    entry["name"]: VERSIONS[entry["name"]]
    for entry in LOCKED_HBNLIB["dependencies"] + LOCKED_HBNLIB["dev-dependencies"]["dev"]
}


def test_lockfile_satisfies_pyproject():
    assert set(LOCKED) == {requirement.name for requirement in REQUIRED}
    assert [str(requirement) for requirement in REQUIRED if LOCKED[requirement.name] not in requirement.specifier] == []


def test_conda_environment_pins_locked_versions():
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    pins = [re.fullmatch(r"([\w-]+?)(?:-base|\[\w+\])?==?([\d.]+)", line) for line in conda + pip["pip"]]
    pinned = {canonicalize_name(pin[1]): pin[2] for pin in pins if pin}
    assert pinned == LOCKED | {"python": (ROOT / ".python-version").read_text().strip()}
