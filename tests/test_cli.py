import csv
import io
import json
import signal
import subprocess
import sys

import pytest

from ntn_core import cli, kgc
from ntn_core.files import ROOT

POND = ROOT / "examples/pond.csv"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Call `ntn` in this process, from an empty folder. Returns the exit code and stdout."""

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["ntn", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            cli.main()
        return caught.value.code, capsys.readouterr().out

    return run


def test_train_evaluate_and_predict(run, ntn, tmp_path):
    options = ["--out", "m", "--epochs", 8, "--plot", "curve.png", "--format", "json"]
    code, out = run("train", POND, *options)
    model = kgc.load(tmp_path / "m")
    assert (code, json.loads(out)[1]["mrr"]) == (0, model.evaluate()["mrr"])
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    _, out = run("evaluate", "m", POND.with_name("pond_new.csv"), "--format", "json")
    assert json.loads(out)["mrr"] > 0.5
    assert "lives_in" in run("evaluate", "m", "--by-relation")[1]
    question = ["--tail", "frog", "--relation", "eats", "--format", "json"]
    fresh = ntn("predict", tmp_path / "m", *question)
    assert json.loads(fresh.stdout) == model.predict(None, "eats", "frog").to_dict("records")


def test_names_stay_text(run, tmp_path):
    names = ["=1+1", "@x", "-2", "+3", "007", "\x1b[2Jx"]
    (tmp_path / "f.tsv").write_text("".join(f"{a}\tr\t{b}\n" for a in names for b in names))
    run("train", "f.tsv", "--out", "m", "--epochs", 1)
    question = ["predict", "m", "--head", "007", "--relation", "r", "--include-known", "--format"]
    tails = {row["tail"] for row in csv.DictReader(io.StringIO(run(*question, "csv")[1]))}
    assert tails == {"'=1+1", "'@x", "'-2", "'+3", "007", "\x1b[2Jx"}
    assert {row["tail"] for row in json.loads(run(*question, "json")[1])} == set(names)
    assert "\x1b" not in run(*question, "table")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "none.csv", "--out", "m"], "no such file"),
        (["train", POND, "--out", "no/such/folder"], "cannot write"),
        (["train", POND, "--out", "."], "not a regular file"),
        (["train", POND, "--out", POND], "also uses it"),
        (["train", POND, "--out", "m", "--plot", "a.txt"], ".png"),
        (["train", POND, "--out", "m", "--delimiter", ";"], "line 1"),
        (["predict", POND, "--relation", "r", "--head", "h"], "not a saved model"),
        (["reproduce", "--profile", "fast"], "unknown profile"),
        (["reproduce", "--only", "03_logik"], "Did you mean '03_logic'"),
        (["verify", "--table", "7"], "--model"),
        (["verify", "--table", "7", "--model", "Diag"], "unknown model"),
    ],
)
def test_a_mistake_gets_a_message_before_any_training(run, monkeypatch, arguments, message):
    monkeypatch.delattr(kgc, "fit")
    code, out = run(*arguments)
    assert (code.startswith("error: "), message in code, out) == (True, True, "")


@pytest.mark.parametrize("command", [c.callback.__name__ for c in cli.app.registered_commands])
def test_help_shows_an_example(run, command):
    assert f"Example: ntn {command}" in run(command, "--help")[1]


def test_ctrl_c_saves_the_model(tmp_path, monkeypatch):
    monkeypatch.delenv("NTN_PROGRESS")
    options = ["--out", tmp_path / "m", "--recipe", "paper", "--epochs", "1000000"]
    with subprocess.Popen(
        [sys.executable, "-m", "ntn_core", "train", POND, *options],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "loss=" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    model = kgc.load(tmp_path / "m")
    assert (process.returncode, model.interrupted, len(model.history) > 0) == (130, True, True)
