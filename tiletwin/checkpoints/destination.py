"""Write a checkpoint beside its destination, and move it into place only when it is whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tiletwin.checkpoints.checkpoint import Checkpoint
from tiletwin.checkpoints.container import CheckpointError, os_errors

STAGE_PREFIX = ".tiletwin-"


class Destination:
    """A place for the output, where nothing would be lost. It is checked before any work."""

    def __init__(self, out: Path, source: Checkpoint, overwrite: bool) -> None:
        self.out = out
        self.is_folder = out.suffix.lower() != ".safetensors"
        with os_errors("write", out):
            self._target = out.resolve()
            self._found = self._identity()
            if self._found:
                self._check_replaceable(source, overwrite)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Give a path to build the output at. Any error removes it, and changes nothing else."""
        with os_errors("write", self.out):
            # Renaming is atomic only within a file system, so the stage is next to the target.
            home = self._target.parent
            _clear_dead_stages(home)
            with (
                tempfile.TemporaryDirectory(prefix=STAGE_PREFIX, dir=home) as folder,
                FileLock(Path(folder, "lock")),
            ):
                stage = Path(folder, "partial")
                if self.is_folder:
                    stage.mkdir()
                yield stage
                self._move_into_place(stage)

    def _check_replaceable(self, source: Checkpoint, overwrite: bool) -> None:
        out = self.out
        if any(out.samefile(path) for path in (source.path, *source.files)):
            raise CheckpointError(
                f"{out} is the input, which is never overwritten. Use a new name."
            )
        if self.is_folder:
            if not out.is_dir() or any(out.iterdir()):
                raise CheckpointError(
                    f"{out} exists and is not an empty folder. "
                    "Name a new folder, or a file that ends in .safetensors."
                )
            if out.samefile(os.curdir):
                raise CheckpointError(
                    f"{out} is the working directory, which is never replaced. Name a new folder."
                )
        elif not out.is_file():
            raise CheckpointError(f"{out} is not a regular file. Use a new name.")
        elif not overwrite:
            raise CheckpointError(f"{out} exists. Use a new name, or pass --overwrite.")

    def _identity(self) -> tuple[int, ...] | None:
        """Return what changes when the target is replaced or written to, if there is one."""
        try:
            status = self._target.lstat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _move_into_place(self, stage: Path) -> None:
        if self._identity() not in (None, self._found):
            raise CheckpointError(
                f"{self.out} appeared or changed during the run, and is left as it is. "
                "Use a new name."
            )
        # Each of these fails if another process got there first.
        if self.is_folder:
            with suppress(FileNotFoundError):
                self._target.rmdir()
        elif not self._found:
            self._target.touch(exist_ok=False)
        os.replace(stage, self._target)


def _clear_dead_stages(home: Path) -> None:
    """Remove what killed runs left. A live run holds its stage's lock, which dies with it."""
    for stage in home.glob(STAGE_PREFIX + "*/partial"):
        folder = stage.parent
        with suppress(OSError):  # the lock is held, or the stage is another user's
            if not folder.is_symlink() and set(os.listdir(folder)) <= {"partial", "lock"}:
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)
