"""The folder of a survey's results, and its record of what they are the results of."""

import hashlib
import json
import shutil
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from .._io import atomic
from .errors import step
from .tiling import Key

RECORD, WORK = "map_tiles.json", "map_tiles.partial"
ATTRIBUTES = "layers' attributes"
"""The part of a model's record that only warns, as an attribute may be a counter and not a setting."""
_VERSION = 1


class Folder:
    """Refuses a run that differs from the one begun here, in whatever the work done so far depends on.

    `sources` are by the name of their result. Bins depend on `binning`, and tiles on `model` too. The list of
    sources is fixed once all are binned, so a file that could not be read may still be mended or left out.
    """

    def __init__(self, path: Path, sources: Mapping[str, Path], binning: Any, model: Any) -> None:
        self.path, self._work, self._due = path, path / WORK, 0.0
        files, known = {file.name: file for file in sources.values()}, self._read()
        wanted = {"binning": binning, "model": model, "files": list(files), "results": list(sources)}
        wanted, binned = json.loads(json.dumps(wanted)), known.get("binned", False)
        self._stamps: dict[str, Any] = known.get("stamps", {})
        written = [name for name in (known["results"] if binned else []) if (path / name).exists()]
        begun = bool(written) or any(self._work.glob("tiles/*.npy"))
        for part in ["binning"] * bool(self._stamps) + ["model"] * begun:
            for name, value in wanted[part].items():
                old = known.get(part, {}).get(name, value)  # an earlier release recorded less
                if old != value and name == ATTRIBUTES:
                    warnings.warn(
                        f"{path} was begun when a layer of your own had other attributes, and the work done "
                        "then is kept; if they change the results, give another folder as out",
                        RuntimeWarning,
                        stacklevel=4,
                    )
                elif old != value:
                    self._refuse(f"was begun with {name} {old!r}, not {value!r}")
        if binned and known["files"] != wanted["files"]:
            changed = sorted(set(known["files"]) ^ set(files))
            self._refuse(f"was begun on other sources: {', '.join(changed[:3]) or 'their order'} differs")
        for name, stamp in self._stamps.items():
            if name not in files or not _matches(files[name], stamp):
                self._refuse(f"was begun on {stamp['path']}, which has changed or is not among the sources")
        if foreign := [name for name in sources.keys() - written if (path / name).exists()]:
            raise ValueError(
                f"{path / min(foreign)} exists and would be replaced; give another folder as out"
            )
        self._record = {"version": _VERSION, **wanted, "stamps": self._stamps, "binned": binned}

    def _read(self) -> dict[str, Any]:
        try:
            known = json.loads((self.path / RECORD).read_bytes())
            version = known["version"]
        except FileNotFoundError:
            if self._work.exists():
                self._refuse(f"has unfinished work but no {RECORD}")
            return {}
        except (ValueError, KeyError, TypeError):
            self._refuse(f"has a damaged {RECORD}")
        if version != _VERSION:
            self._refuse(f"was written by another version of sparsearr, in format {version!r}")
        return known

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(
            f"{self.path} {reason}; give another folder as out, or delete this one to start again"
        )

    def open(self) -> None:
        self._make(self.path)
        self.save()
        for name in "bins", "tiles", "model":
            self._make(self._work / name)

    @staticmethod
    def _make(path: Path) -> None:
        with step("making a folder"):
            path.mkdir(parents=True, exist_ok=True)

    def bins(self, source: Path) -> Path:
        return self._work / "bins" / f"{source.name}.bins"

    def tile(self, key: Key) -> Path:
        return self._work / "tiles" / f"{'_'.join(map(str, key))}.npy"

    @property
    def model(self) -> Path:
        return self._work / "model"

    def has_source(self, source: Path) -> bool:
        return source.name in self._stamps

    def add_source(self, source: Path, stamp: dict[str, Any]) -> None:
        """Record that a source has been binned. Saving after each of thousands would be slow."""
        self._stamps[source.name] = stamp
        if (start := time.monotonic()) >= self._due:
            self.save()
            self._due = start + 10 * (time.monotonic() - start)

    def mark_binned(self) -> None:
        """Record that all have been, so that results of these names are this run's."""
        self._record["binned"] = True
        self.save()

    def close(self) -> None:
        shutil.rmtree(self._work, ignore_errors=True)
        for stray in self.path.glob(atomic.TEMPORARY.format("*")):  # of a writer that was killed
            stray.unlink(missing_ok=True)

    def save(self) -> None:
        with step("recording the run"), atomic.replacing(self.path / RECORD) as file:
            file.write(json.dumps(self._record, indent=1).encode())


def stamp_of(source: Path) -> dict[str, Any]:
    """What tells a file from any other. Its contents are read again only if it has been moved or touched."""
    with source.open("rb") as file:
        return _file_status(source) | {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _file_status(source: Path) -> dict[str, Any]:
    status = source.stat()
    return {"path": str(source), "bytes": status.st_size, "modified": status.st_mtime_ns}


def _matches(source: Path, stamp: dict[str, Any]) -> bool:
    return _file_status(source).items() <= stamp.items() or stamp_of(source)["sha256"] == stamp["sha256"]
