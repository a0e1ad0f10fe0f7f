"""Write a result for pyhf and HEPData, or networks as ONNX with their preprocessing."""

import argparse
from pathlib import Path

_PUBLICATION = "submission"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line."""
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="RESULT|BUNDLE",
        help="the output folder of one run or scan, or models (default: all shipped ones)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        required=True,
        help="gets the files, or each model's folder",
    )


def execute(args: argparse.Namespace) -> None:
    """Run the command."""
    from coffea_recast.recast.publication.signals import Publication
    from coffea_recast.taggers import InputError

    if not any(Publication.is_in(Path(source)) for source in args.sources):
        _export_models(args.sources, args.out)
    elif args.sources[1:]:
        raise InputError("export one result at a time, and apart from any model")
    elif Publication.is_in(args.out):
        raise InputError(
            f"{args.out} holds a result, which would be replaced: choose another --out"
        )
    else:
        _export_result(Path(args.sources[0]), args.out)


def _export_result(result: Path, out: Path) -> None:
    from coffea_recast.recast.folder import staged
    from coffea_recast.recast.output import write_json
    from coffea_recast.recast.publication.hepdata import SUBMISSION, write_submission
    from coffea_recast.recast.publication.patch_sets import patch_sets
    from coffea_recast.recast.publication.signals import Publication

    publication, files = Publication.read(result), dict[str, object]()
    for name, background, patches in patch_sets(publication):
        files |= {f"{name}.background.json": background, f"{name}.patchset.json": patches}
    # In a folder of its own, since HEPData takes no file that the submission does not list.
    last = f"{_PUBLICATION}/{SUBMISSION}"
    with staged(out, expected=[last], last=last) as staging:
        (staging / _PUBLICATION).mkdir()
        for name, content in files.items():
            write_json(staging / _PUBLICATION / name, content)
        write_submission(staging / _PUBLICATION, publication, [*files])
    print(f"The workspaces and the HEPData submission are in {out / _PUBLICATION}")


def _export_models(names: list[str], out: Path) -> None:
    from coffea_recast.recast.folder import staged
    from coffea_recast.taggers import InputError, bundle, export

    bundles = [bundle.Bundle.open(name) for name in names or bundle.shipped()]
    folders = [out / Path(one.source).name for one in bundles]
    if len(set(folders)) < len(folders):
        raise InputError("two of the models have the same name: export them to different folders")
    for one, folder in zip(bundles, folders, strict=True):
        with staged(folder, expected=[export.MANIFEST], last=export.MANIFEST) as staging:
            export.write(one, staging)
        print(f"{one.source} is in {folder}")
