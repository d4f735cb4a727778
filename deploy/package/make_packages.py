"""Makes a .deb and a wheel from the optimised build."""

import argparse
import tempfile
from pathlib import Path

import build_tree
import deb
import wheel_file

FORMATS = {"deb": deb.make, "wheel": wheel_file.make}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run package", description=__doc__)
    parser.add_argument("--only", choices=FORMATS, help="make just this one")
    parser.add_argument(
        "--output", type=Path, default=build_tree.ROOT / "dist", metavar="DIR", help="(dist/)"
    )
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for name in [args.only] if args.only else FORMATS:
        with tempfile.TemporaryDirectory(prefix="millrace-package-") as work:
            print(FORMATS[name](Path(work), args.output))


if __name__ == "__main__":
    main()
