"""The runs behind Tables 2 and 3."""

from collections.abc import Iterable
from dataclasses import replace

from ntn_core.kgc import presets, tasks
from ntn_core.kgc.tasks import PAPER as TRAINING
from ntn_core.kgc.tasks import STATISTICS
from ntn_core.kgc.tasks import generated as family
from ntn_core.legacy.study import Study
from ntn_core.runs import NoSettings, Run, Source

MODELS = presets.PER_EPOCH
KEY_MODELS = ("NTN (k=4)", "NTN-Diag", "NTN-Comp")
PROTOCOLS = {name: {"epochs": epochs} for name, epochs in presets.EPOCHS.items()}
PROTOCOLS["family"] = {"epochs": 40, "dimension": 32}
GRAPHS = {name: tasks.GRAPHS[name] for name in ("wn18", "fb15k", "wn18rr", "fb15k-237")}


def sources(study: Study, names: Iterable[str] = ("wn18", "fb15k")) -> list[Source]:
    """The named graphs, by default the paper's. The quick profile has its own."""
    return [family()] if study.quick else [GRAPHS[name] for name in names]


def statistics(study: Study) -> list[Run]:
    return [Run(STATISTICS, NoSettings(), source, "statistics") for source in sources(study)]


def runs(study: Study) -> list[Run]:
    """Every row of Table 3. The three that the paper's argument rests on get three seeds."""
    planned = []
    for source in sources(study):
        for label, preset in study.models(MODELS, MODELS["NTN-Diag"]).items():
            settings = study.adjust(preset, **PROTOCOLS[source.name])
            key_row = source.name == "wn18" and label in KEY_MODELS
            for decay in study.values("weight_decays", [settings.weight_decay]):
                for seed in study.values("seeds", range(3 if key_row or study.quick else 1)):
                    varied = replace(settings, weight_decay=decay, seed=seed)
                    planned.append(Run(TRAINING, varied, source, label))
    return planned
