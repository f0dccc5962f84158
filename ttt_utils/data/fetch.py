"""Downloading and unpacking, and putting a data set in place only once it is whole."""

import gzip
import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import requests
from filelock import FileLock

from ttt_utils.data import iwildcam
from ttt_utils.errors import StudyError
from ttt_utils.files import atomic, scratch_in
from ttt_utils.progress import progress

OWN_COPY = "or fetch it another way and name it with --from."
IWILDCAM = "https://worksheets.codalab.org/rest/bundles/0x6313da2b204647e79a14b468131fcd64/contents/blob/"
BLOCK = 2**16


class Interrupted(StudyError):
    """What has arrived is kept."""


def _downloads(target: Path) -> Path:
    return target.with_name(f".{target.name}.download")


def download(url: str, target: Path, checksum: str = "", size: int = 0) -> Path:
    """For the data set `target`, going on from an earlier try. `checksum` is like `md5:...`; `size` may be rough."""
    file = _downloads(target) / Path(url).name
    partial = file.with_name(f"{file.name}.partial")
    with FileLock(file.with_name("lock")):
        if not file.exists():
            partial.touch()
            needed, free = 2 * size - partial.stat().st_size, shutil.disk_usage(partial.parent).free
            if needed > free:
                raise Interrupted(
                    f"Downloading and unpacking need {needed / 1e9:.1f} GB, and the disk of {target} has "
                    f"{free / 1e9:.1f} GB. Free some space, or name another disk with --to."
                )
            _receive(url, partial)
            partial.replace(file)
    algorithm, _, expected = checksum.partition(":")
    with file.open("rb") as content:
        if checksum and hashlib.file_digest(content, algorithm).hexdigest() != expected:
            raise StudyError(f"What {url} sent fails its checksum. Download it again, {OWN_COPY}")
    return file


def _receive(url: str, file: Path) -> None:
    start = max(0, file.stat().st_size - 1)  # a host refuses a range that is empty
    headers = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=60) as response, file.open("ab") as received:
            if response.status_code == requests.codes.range_not_satisfiable:  # it has another file by now
                received.truncate(0)
            response.raise_for_status()
            received.truncate(start if response.status_code == requests.codes.partial_content else 0)
            blocks = int(response.headers.get("Content-Length", 0)) // BLOCK
            received.writelines(progress(response.iter_content(BLOCK), "Downloading", blocks))
    except requests.RequestException as error:
        raise Interrupted(
            f"Could not download {url} ({error}). Try again later, which resumes if the host allows it, {OWN_COPY}"
        ) from None


def unpack(archive: Path, folder: Path) -> Path:
    """Where its files are: in `folder`, unless it is unpacked already."""
    if archive.is_dir():
        return archive
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, folder, "zip")
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
                while tar.fileobj.read(BLOCK):  # gzip checks its sum only at the very end
                    pass
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error):
        raise StudyError(
            f"{archive.name} is cut short, damaged or not a tar or zip archive. Download it again, {OWN_COPY}"
        ) from None
    return folder


@contextmanager
def installing(target: Path, source: Path | None) -> Iterator[tuple[Path, Path]]:
    """Yield the path that becomes `target`, and a scratch folder on the same disk."""
    if source is not None and not source.exists():
        raise StudyError(f"There is nothing at {source}. Give --from a folder or an archive.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise StudyError(f"{target} already exists and is not empty. Use it as it is, or choose another --to.")
    try:
        with atomic(target) as partial, scratch_in(partial.parent) as scratch:
            yield partial, scratch
            if target.is_dir():
                target.rmdir()  # Windows cannot rename onto an empty folder
    except StudyError as error:
        if not isinstance(error, Interrupted) and source is None:
            shutil.rmtree(_downloads(target), ignore_errors=True)  # the next try would fail on it again
        raise
    shutil.rmtree(_downloads(target), ignore_errors=True)


def install_linked(
    target: Path, source: Path | None, root_of: Callable[[Path], Path], url: str, checksum: str = "", size: int = 0
) -> None:
    """A folder is linked to if it can be: iWildCam holds 12 GB. `root_of` finds the data set in it, and checks it."""
    with installing(target, source) as (partial, scratch):
        source = source or download(url, target, checksum, size)
        if source.is_dir():
            root = root_of(source).resolve()
            try:
                partial.symlink_to(root, target_is_directory=True)
            except OSError:  # Windows allows links to few users, and exFAT has none
                shutil.copytree(root, partial)
        else:
            root_of(unpack(source, scratch / "unpacked")).rename(partial)


def install_iwildcam(target: Path, source: Path | None = None) -> None:
    """WILDS publishes no checksum, so gzip's own must do."""
    install_linked(target, source, lambda folder: iwildcam.read(folder)[0], IWILDCAM, size=11_957_420_032)


def from_torchvision(kind: Any, root: Path, *arguments: Any, **options: Any) -> Any:
    try:
        return kind(root, *arguments, **options)
    except (OSError, RuntimeError) as error:
        raise StudyError(
            f"Could not get {kind.__name__} from {root} ({str(error).split('. ')[0]}). Leave out --from to download it."
        ) from None
