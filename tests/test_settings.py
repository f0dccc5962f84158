import pytest

from ttt_utils.errors import StudyError
from ttt_utils.study.cost import describe_cost
from ttt_utils.study.locations import PROFILES, find_notebook
from ttt_utils.study.profile import load_settings
from ttt_utils.study.workload import Workload


@pytest.mark.parametrize("profile", sorted(path.stem for path in PROFILES.glob("*.yaml")))
def test_shipped_profiles_load_and_tune_four_candidates(profile):
    settings = load_settings(profile)
    assert all(find_notebook(name).exists() for name in settings.notebooks)
    for name in set(settings.methods) - {"source"} if profile != "iwildcam-report" else ():
        assert sum(map(len, settings.grid(name).values())) >= 4


def test_parameters_override_a_profile_that_extends_another(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: demo\nepochs: 4\ntuning: {tent: {lr: [1e-4, 1e-3], batch_size: 8}}")
    settings = load_settings(str(tmp_path / "mine.yaml"), {"seeds": "2", "methods": "tent, bn", "training.lr": "5e-2"})
    assert (settings.profile, settings.seeds, settings.methods) == ("mine", 2, ["tent", "bn"])
    assert (settings.recipe("supervised").lr, settings.recipe("simclr").epochs) == (0.05, 2)
    assert settings.grid("tent") == {"lr": (1e-4, 1e-3)} and settings.method("tent").batch_size == 8


def test_a_tagged_backbone_is_pretrained():
    assert load_settings("demo", {"backbone": "resnet18.tv_in1k"}).architecture().pretrained
    assert not load_settings("demo").architecture().pretrained


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"methods": "source,tnet"}, "Did you mean 'tent'"),
        ({"backbone": "resnet81"}, "Unknown backbone"),
        ({"seeds": "0"}, "'seeds' cannot be '0'"),
        ({"show_photos": "perhaps"}, "'show_photos' cannot be"),
        ({"training.views": "mild"}, "'training.views' cannot be"),
        ({"tuning.tent.rate": 1}, "Unknown parameter 'tuning.tent.rate'"),
        ({"tuning.shot.batch_size": 0}, "greater than or equal to 1"),
        ({"control.severty": 1}, "Did you mean 'control.severity'"),
        ({"control.corruptions": "sno"}, "Did you mean 'snow'"),
    ],
)
def test_a_mistake_gets_one_line(parameters, message):
    with pytest.raises(StudyError, match=message) as error:
        load_settings("demo", parameters)
    assert "\n" not in str(error.value)


def test_the_cost_is_stated_from_the_data_and_the_settings(dataset):
    small = load_settings("iwildcam", {"backbone": "resnet10_slim", "height": 32, "width": 32})
    assert "minutes" in describe_cost(small, small.notebooks, dataset.catalog)

    def passes(seeds, *numbers):
        return Workload(load_settings("iwildcam", {"seeds": seeds}), dataset.catalog).passes(numbers)

    one, two, three = (passes(seeds, "05") for seeds in (1, 2, 3))
    assert three - two == pytest.approx(two - one) and 0 < two - one < one
    assert passes(1, "01") == 0 and one < passes(1, "05", "04") < one + passes(1, "04")
