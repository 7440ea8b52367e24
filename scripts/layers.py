"""Checks that folders depend one way, in the order of the tables in docs/architecture.md, and that
the bundled policies and plugins require only what a user's script can."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYOUT = "docs/architecture.md"
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)')
# A name that is put together at run time is judged by its literal start.
REQUIRE = re.compile(r"""\brequire\s*[(,]?\s*["']([^"']*)""")
PUBLIC_MODULES = {"perigee", "cjson", "bit"}


def uses(folder: str, files: str, pattern: re.Pattern) -> Iterator[tuple[Path, str, str]]:
    """Gives each file with a place in it, and the name that the pattern finds there."""
    for file in sorted((ROOT / folder).rglob(files)):
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if not line.lstrip().startswith("--"):
                for name in pattern.findall(line):
                    yield file, f"{file.relative_to(ROOT)}:{number}", name


class Layers:
    """What lies directly in one folder, in the order in which the layout lists it."""

    def __init__(self, folder: str):
        self.folder = folder
        layout = (ROOT / LAYOUT).read_text(encoding="utf-8")
        first_cells = re.findall(r"^\|([^|]*)\|", layout, re.MULTILINE)
        self.order = re.findall(rf"`{folder}/([\w.]+)/?`", " ".join(first_cells))

    def check_listing(self, unlisted: set[str]) -> Iterator[str]:
        present = {path.name for path in (ROOT / self.folder).iterdir()} - unlisted
        for name in sorted(present - set(self.order)):
            yield f"{LAYOUT}: {self.folder}/{name} is not listed"
        for name in sorted(set(self.order) - present):
            yield f"{LAYOUT}: there is no {self.folder}/{name}"

    def check_use(self, file: Path, place: str, used: Path) -> Iterator[str]:
        user, name = (path.relative_to(ROOT / self.folder).parts[0] for path in (file, used))
        if user in self.order and name in self.order[self.order.index(user) + 1 :]:
            yield f"{place}: {user} uses {name}, which {LAYOUT} lists below it"


def check_core() -> Iterator[str]:
    layers = Layers("core")
    yield from layers.check_listing(unlisted={"main.c"})
    for file, place, name in uses("core", "*.[ch]", INCLUDE):
        for folder in (file.parent, ROOT / "core"):
            if (folder / name).is_file():
                yield from layers.check_use(file, place, (folder / name).resolve())


def find_module(folder: str, name: str) -> Path | None:
    stem = ROOT / folder / name.replace(".", "/")
    found = [stem] if name.endswith(".") else [stem.with_suffix(".lua"), stem / "init.lua"]
    return next((path for path in found if path.exists()), None)


def check_runtime() -> Iterator[str]:
    layers = Layers("lua/perigee")
    yield from layers.check_listing(unlisted=set())
    for file, place, name in uses("lua/perigee", "*.lua", REQUIRE):
        if name.split(".")[0] != "perigee" or name.startswith("perigee.core."):
            continue
        if module := find_module("lua", name):
            yield from layers.check_use(file, place, module)
        else:
            yield f"{place}: there is no module {name}"


def check_bundled_scripts() -> Iterator[str]:
    for folder in ("policies", "lua/plugins"):
        for _, place, name in uses(folder, "*.lua", REQUIRE):
            if name not in PUBLIC_MODULES and not find_module("lua/plugins/lib", name):
                yield f"{place}: {name} is not part of the script API"


if __name__ == "__main__":
    problems = [*check_core(), *check_runtime(), *check_bundled_scripts()]
    sys.exit("\n".join(problems) or 0)
