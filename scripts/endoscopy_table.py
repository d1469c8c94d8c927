"""Writes a table for images in a folder a class: python scripts/endoscopy_table.py FOLDER TABLE"""

import csv
import sys
from pathlib import Path

from node.imaging.photos import photos_at


def write_table(source: Path, table: Path) -> None:
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label"])
        writer.writerows([path, path.parent.name] for path in photos_at(source.resolve()))


if __name__ == "__main__":
    write_table(*map(Path, sys.argv[1:]))
