"""Reading what `export` writes, with other people's tools."""

import json
import subprocess

import pyhf
import yaml
from processes import SCRIPTS

from coffea_recast.cli.main import main


def exported(result, out):
    assert main(["export", str(result), "--out", str(out)]) == 0
    words = SCRIPTS / "hepdata-validate", "--directory", out / "submission"
    said = subprocess.run(words, capture_output=True, text=True, check=False).stdout
    assert "submission is valid" in said, said
    return out / "submission"


def patched(folder, name):
    """Return the background, and each signal's whole workspace by its values."""
    background = pyhf.Workspace(json.loads((folder / f"{name}.background.json").read_text()))
    patches = pyhf.PatchSet(json.loads((folder / f"{name}.patchset.json").read_text()))
    return background, {one.values: dict(patches.apply(background, one.name)) for one in patches}


def table(folder, name):
    """Return the cells of each column."""
    documents = yaml.safe_load_all((folder / "submission.yaml").read_text())
    (file,) = (one["data_file"] for one in documents if one.get("name") == name)
    parts = yaml.safe_load((folder / file).read_text()).values()
    return {column["header"]["name"]: column["values"] for part in parts for column in part}
