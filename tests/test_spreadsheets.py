import csv
import io

import pandas as pd

from ntn_core.cli.printing import Format, show


def test_no_name_becomes_a_formula_or_a_row(capsys):
    names = ["a\r=1+1", "b\r\n@x", 'c"\r-1', "=2", " +3", "\r=4", "plain"]
    show(pd.DataFrame({"=name": names, "score": -0.5}), Format.CSV)
    text = capsys.readouterr().out
    assert text.endswith("\nplain,-0.5\n")
    guarded = ["a\r=1+1", "b\r\n@x", 'c"\r-1', "'=2", "' +3", "'\r=4", "plain"]
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert rows == [["'=name", "score"], *([name, "-0.5"] for name in guarded)]
