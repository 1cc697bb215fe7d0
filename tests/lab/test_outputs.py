import pandas as pd

from ntn_core import lab
from ntn_core.lab import outputs


def test_text_stays_text_in_every_format(tmp_path):
    data = pd.DataFrame({"name": ["<b>a|b</b> $x$ _y_ [z](w) 5%"]})
    outputs.Table("t", "Caption.", data, data).save(tmp_path, "quick", "Quick profile.")
    markdown, latex = ((tmp_path / f"t.{kind}").read_text() for kind in ("md", "tex"))
    assert not any(markup in markdown for markup in ("<b>", "a|b", "$", "_y_", "]("))
    assert r"\$x\$ \_y\_ [z](w) 5\%" in latex
    assert all("Quick profile. Caption." in text for text in (markdown, latex))


def test_rows_that_share_a_layer_get_different_colours():
    names = ["NTN-Diag, λ=0.0001", "NTN-Diag, λ=0.001", "NTN (k=1)", "NTN (k=4)", "Mine", "Yours"]
    colours = lab.palette(names)
    assert len(set(colours.values())) == len(names)
    assert colours[names[0]] == lab.palette(["RNTN-Diag"])["RNTN-Diag"]
