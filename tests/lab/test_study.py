import pandas as pd
import pytest

from ntn_core import NTNDiag, kgc, lab, logic
from ntn_core.kgc import presets as graph_presets
from ntn_core.kgc import tasks as graph_tasks
from ntn_core.lab import Study
from ntn_core.lab.parameters import parse
from ntn_core.logic import presets, tasks
from ntn_core.runs import Source


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("weight_decays", "1e-4,3e-4", (1e-4, 3e-4)),
        ("weight_decays", ["1e-4", 0], (1e-4, 0.0)),
        ("seeds", "[1, 2]", (1, 2)),
        ("seeds", 0, (0,)),
        ("seeds", range(2), (0, 1)),
        ("train", "false", False),
        ("models", "RNTN-SMD (m=1),RNN", ("RNTN-SMD (m=1)", "RNN")),
        ("models", NTNDiag, (NTNDiag,)),
        ("epochs", "3", 3),
        ("settings", "{k: 11, weight_decay: 1e-4}", {"k": 11, "weight_decay": 1e-4}),
        ("settings", '{"ties": ["negation"]}', {"ties": ("negation",)}),
        ("settings", {"model": "ntn", "m": None}, {"model": "ntn", "m": None}),
    ],
)
def test_parameters_as_papermill_passes_them(name, given, expected):
    assert parse(name, given) == expected


@pytest.mark.parametrize(
    ("name", "given"),
    [("epochs", 2.5), ("epochs", True), ("epochs", "ten"), ("seeds", "1,x"), ("seeds", []),
     ("train", "maybe"), ("weight_decays", "nan"), ("profile", None), ("models", 3), ("out", 3),
     ("models", "no_such_module:Layer"), ("epoch", 1), ("settings", "k=11"),
     ("settings", "{k: ")],
)  # fmt: skip
def test_ill_typed_parameters_are_named(name, given):
    with pytest.raises(ValueError, match=name):
        Study(**{name: given})


def grid(**parameters):
    study = Study("paper", [logic.Settings], **parameters)
    axes = {"weight_decay": presets.WEIGHT_DECAYS, "seed": range(5)}
    return study, study.grid(tasks.PAPER, tasks.AUTHORS, presets.MODELS, **axes)


def show(study, runs):
    """Save a table of the runs, and return its caption and its numbers."""
    results = study.results(runs)
    cells = lab.over_seeds(results, ["model"], ["valid"])
    study.table("t", cells, results, caption="Accuracy.", show={"Model": "model"})
    caption = (study.out / "figures/t.md").read_text("utf-8").splitlines()[0]
    return caption, pd.read_csv(study.out / "figures/t.csv")


def test_choosing_rows():
    class Mine(NTNDiag):
        pass

    def labels(models):
        return list(dict.fromkeys(run.label for run in grid(models=models)[1]))

    assert labels("diag, rnn") == ["RNTN-Diag", "RNN"]
    assert len(labels("RNTN-SMD")) == 5
    assert labels(Mine) == [*presets.MODELS, "Mine"]
    with pytest.raises(ValueError, match="Did you mean 'RNTN-Diag'"):
        labels("RNTN-Dig")


def test_any_field_can_be_set_and_replaces_its_axis():
    _, runs = grid(models="diag", epochs=7, settings={"k": 11, "weight_decay": 0.01})
    assert [run.settings for run in runs] == [
        logic.Settings("diag", k=11, weight_decay=0.01, epochs=7, seed=seed) for seed in range(5)
    ]


def test_a_label_follows_the_setting_that_it_names():
    study = Study("paper", [kgc.paper.Settings], models="ntn", settings={"k": 2})
    runs = study.grid(graph_tasks.PAPER, graph_tasks.GRAPHS["wn18"], graph_presets.MODELS)
    assert [run.label for run in runs] == ["NTN (k=2)"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"settings": {"slices": 3}}, "unknown setting 'slices'.*'dimension', 'k', 'm'"),
        ({"settings": {"k": 0}}, "k must be a whole number"),
        ({"settings": {"epochs": 3}, "epochs": 4}, "epochs is 4 as a parameter, but 3"),
        ({"settings": {"seed": 3}, "seeds": 4}, "either the parameter seeds"),
    ],
)
def test_bad_settings_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        grid(**parameters)


def test_picking_rows_of_the_protocol_is_not_custom(tmp_path):
    caption, numbers = show(*grid(out=tmp_path, models="diag", seeds="0,1"))
    assert caption == (
        "Paper profile, on the authors' logic pairs; models=diag, seeds=[0, 1]. Accuracy."
    )
    assert set(numbers.profile) == {"paper"}


def test_a_caption_names_the_profile_the_data_and_each_override(corpus, tmp_path):
    study = Study("quick", [logic.Settings], out=tmp_path, epochs=1, settings={"k": 3})
    source = Source.of("pairs", corpus, "generated pairs")
    caption, numbers = show(study, study.grid(tasks.PAPER, source, {"Mine": logic.Settings()}))
    assert caption.startswith("Quick profile, on generated pairs; epochs=1, k=3 (not the full")
    assert (numbers.profile[0], numbers.made_with[0] in caption) == ("custom", True)

    model = study.model(study.frames["t"])
    assert model.accuracy(corpus.valid) == pytest.approx(numbers.valid[0], rel=1e-5)
    assert not model.leaves.equal(study.model(study.frames["t"].iloc[0], seed=1).leaves)
    files = list((tmp_path / "models").iterdir())
    assert len(files) == 2
    for path in files:  # A damaged cache is made again.
        path.write_bytes(b"")
    assert study.model(study.frames["t"]).leaves.equal(model.leaves)


def test_missing_records_are_priced_and_replace_no_saved_table(tmp_path):
    before = show(*grid(out=tmp_path, models="diag"))[1]
    study, runs = grid(out=tmp_path, models="diag", epochs=99)
    pd.testing.assert_frame_equal(show(study, runs)[1], before)
    assert not (tmp_path / "runs").exists()
    notice = study.notice(study.results(runs))
    assert "30 of 30 runs have no record yet. Set train = True" in notice
    assert notice.endswith("min of one core.")

    caption, _ = show(*grid(out=tmp_path, models="diag", seeds="4,100", weight_decays=1e-4))
    assert "1 of 2 runs have no record yet" in caption


def test_results_of_an_earlier_study_are_refused(tmp_path):
    old, runs = grid(out=tmp_path, models="diag")
    results, (new, _) = old.results(runs), grid(out=tmp_path, epochs=3)
    with pytest.raises(ValueError, match="earlier Study"):
        new.table("t", results, results, caption="", show={"Model": "model"})


def test_parameters_that_change_under_a_study_are_refused_in_one_line(shell, capsys):
    shell.run_cell("from ntn_core import lab, logic; epochs, settings = None, {'k': 3}")
    shell.run_cell("study = lab.Study('paper', [logic.Settings], epochs=epochs, settings=settings)")
    assert shell.run_cell("study.notice();").success
    for change, line in [
        ("epochs = 3", "epochs is now 3, but the study was made with None. Run the cells"),
        ("epochs = None; settings['k'] = 4", "settings is now {'k': 4}, but"),
    ]:
        shell.run_cell(change)
        capsys.readouterr()
        assert not shell.run_cell("study.notice()").success
        (printed,) = capsys.readouterr().out.splitlines()
        assert printed.startswith(line)
    assert not shell.run_cell("study.settings").success


def test_an_interrupt_prints_one_line(shell, capsys):
    Study()
    assert not shell.run_cell("raise KeyboardInterrupt").success
    (printed,) = capsys.readouterr().out.splitlines()
    assert printed.startswith("Interrupted.")


def test_a_single_run_shows_its_epochs(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("NTN_PROGRESS")
    study = Study("quick", out=tmp_path)
    rows = {"Mine": logic.Settings(epochs=3)}
    study.results(study.grid(tasks.PAPER, Source.of("pairs", corpus), rows))
    assert "Mine, epoch 1 of 3" in capsys.readouterr().err


def test_recorded_runs_are_rebuilt_under_their_own_keys():
    results = lab.recorded(tasks.PAPER, [tasks.AUTHORS], presets.MODELS)
    assert set(results.status) == {"ok"}
    assert {run.key for run in grid()[1]} <= set(results.key)
    assert list(results.model.unique()) == list(presets.MODELS)
