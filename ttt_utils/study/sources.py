"""The data that a run's settings name."""

from ttt_utils.data.controls import load_cifar, load_flowers
from ttt_utils.data.dataset import Dataset
from ttt_utils.data.loading import WILDS_DOMAINS, load_dataset
from ttt_utils.data.simulator import simulate
from ttt_utils.errors import StudyError
from ttt_utils.field.survey import Survey, check_apart, load_own, read_photos
from ttt_utils.study.settings import Settings
from ttt_utils.video.clips import load_davis


def open_dataset(settings: Settings) -> Dataset:
    name, size, cache = settings.dataset, (settings.height, settings.width), settings.cache_folder
    if name == "own":
        return open_survey(settings).data
    folder = settings.data_folder or simulate(cache, settings.simulated())
    if name.startswith("cifar"):
        return load_cifar(folder, cache)
    if name in ("flowers102", "davis"):
        return (load_davis if name == "davis" else load_flowers)(folder, size, cache)
    if name == "domains" and not settings.domains.target:
        raise StudyError("Name the folder of the domain to test on, with -p domains.target NAME.")
    return load_dataset(
        folder, size, cache, wilds=name if name in WILDS_DOMAINS else None, **settings.domains.model_dump()
    )


def open_survey(settings: Settings) -> Survey:
    if settings.data is None:
        raise StudyError("The profile `own` needs your photos. Name their folder with --data.")
    photos = read_photos(settings.data, settings.labels, settings.camera_depth, settings.columns)
    check_apart(photos, settings.out_folder, settings.cache_folder)
    return load_own(photos, (settings.height, settings.width), settings.cache_folder)
