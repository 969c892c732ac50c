"""`nbgrader collect`. Students can write the exchange's inbox by hand, so none of it is trusted."""

import os
import re
import shutil
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from nbgrader.exchange.default import ExchangeCollect
from nbgrader.utils import ignore_patterns, parse_utc
from traitlets import default

from autograde.classroom.handed_in import TIMESTAMP, printable, timestamp

_STUDENT_ID = re.compile(r"\w[\w.@+ -]{0,99}")  # it becomes a folder's name, and goes unescaped into the formgrader
_MOST_FILES = 1000
_COPYING_TIME = timedelta(minutes=5)
_NO_LINKS = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class CollectSafely(ExchangeCollect):
    src_records: list[dict[str, Any]]

    @default("update")
    def _take_resubmissions(self) -> bool:
        return True

    def init_src(self) -> None:
        super().init_src()
        self.src_records = [record for record in self.src_records if record["username"]]

    def _path_to_record(self, path: str) -> dict[str, Any]:
        entry = Path(path)
        try:
            student, _, time = entry.name.rsplit("+", 3)[:3]
            if _STUDENT_ID.fullmatch(student) and stat.S_ISDIR(entry.lstat().st_mode):
                return {"username": student, "filename": entry.name, "timestamp": parse_utc(time)}
        except (ValueError, OverflowError, OSError):
            pass
        self.log.warning("Passing over %s: it is not a folder named student+assignment+time.", printable(entry.name))
        return {"username": "", "filename": entry.name, "timestamp": datetime.min}

    def _sort_by_timestamp(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Given one student's entries. Where some are their own, no other account's can displace those."""
        own = [record for record in records if record["username"] and self._is_own(record)]
        for record in records if own else []:
            if record not in own:
                self.log.warning("Passing over %s: another account put it there.", printable(record["filename"]))
                self._discard_if_collected(record)
        return super()._sort_by_timestamp(own or records)

    def _discard_if_collected(self, record: dict[str, Any]) -> None:
        """Dated far ahead, it would keep the student's own from counting as newer. The exchange still has it."""
        course = self.coursedir
        folder = course.format_path(course.submitted_directory, record["username"], course.assignment_id)
        if timestamp(Path(folder)) == record["timestamp"]:
            shutil.rmtree(folder)

    def _is_own(self, record: dict[str, Any]) -> bool:
        entry = Path(self.inbound_path, record["filename"])
        try:
            return entry.owner() == record["username"]
        except KeyError:
            return False

    def do_copy(self, src: str, dest: str, log: Any = None) -> None:
        """The stock copy follows links, which would fetch any file that the instructor can read."""
        Path(dest).mkdir()
        entry = Path(src).name
        try:
            changed = self._copy_plain_files(Path(src), Path(dest))
        except OSError as error:
            self.log.error("%s was not collected whole: %s", printable(entry), error.strerror)
            changed = None
        time = entry.rsplit("+", 3)[2]
        Path(dest, TIMESTAMP).write_text(time, encoding="utf-8")
        if self.coursedir.groupshared:
            self.set_perms(dest, 0o660, 0o2770)
        if self.duedate and changed and parse_utc(time) <= self.duedate < changed - _COPYING_TIME:
            self.log.warning("%s is dated on time, but its files were changed at %s UTC.", printable(entry), changed)

    def _copy_plain_files(self, source: Path, destination: Path) -> datetime:
        """Gives the time of the last change, by the file system's clock."""
        course, top = self.coursedir, source.lstat()
        ignored = ignore_patterns([*course.ignore, TIMESTAMP], course.include, course.max_file_size, self.log)
        room, files, changed = 1000 * course.max_dir_size, 0, top.st_ctime
        for parent, folders, names, parent_descriptor in os.fwalk(source):
            left_out = set(ignored(parent, folders + names))
            folders[:] = [name for name in folders if name not in left_out]
            for name in sorted(set(names) - left_out, key=lambda name: not name.endswith((".ipynb", ".txt"))):
                target = destination / Path(parent, name).relative_to(source)
                if (found := _open_plain(name, parent_descriptor, top.st_uid)) is None:
                    self.log.warning("Leaving out %s: it is not a readable file of the student's.", printable(target))
                    continue
                with os.fdopen(found, "rb") as file:
                    status = os.fstat(found)
                    room, files, changed = room - status.st_size, files + 1, max(changed, status.st_ctime)
                    if room < 0 or files > _MOST_FILES:
                        raise OSError(0, f"it holds over {course.max_dir_size:,} kB or {_MOST_FILES:,} files")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(file.read(status.st_size))
        return datetime.fromtimestamp(round(changed), UTC).replace(tzinfo=None)


def _open_plain(name: str, folder: int, owner: int) -> int | None:
    """Judged once it is open, since its owner may swap it meanwhile. A hard link has another owner."""
    try:
        descriptor = os.open(name, _NO_LINKS, dir_fd=folder)
    except OSError:
        return None
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_uid == owner:
        return descriptor
    os.close(descriptor)
    return None
