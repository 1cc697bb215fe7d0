"""A model's vectors by name, and the nearest to one of them."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor


def frame(rows: Tensor, names: Sequence[str], kind: str) -> pd.DataFrame:
    """Names beyond the last row are left out."""
    index = pd.Index(names[: len(rows)], name=kind)
    return pd.DataFrame(rows.detach().cpu().numpy(), index, copy=True)


def nearest(rows: pd.DataFrame, name: str, top: int) -> pd.DataFrame:
    """The other entities by their cosine with this one."""
    unit, place = torch.nn.functional.normalize(torch.tensor(rows.values)), rows.index.get_loc(name)
    cosines = (unit @ unit[place]).clamp(-1, 1).numpy()
    table = pd.DataFrame({"entity": rows.index, "similarity": cosines}).drop(place)
    return table.sort_values("similarity", ascending=False, kind="stable", ignore_index=True)[:top]
