"""The runs behind Tables 7 and 8 and Figure 2."""

from dataclasses import replace

from ntn_core import logic
from ntn_core.legacy.study import Study
from ntn_core.logic.presets import MODELS, WEIGHT_DECAYS
from ntn_core.logic.tasks import AUTHORS, STATISTICS, generated
from ntn_core.logic.tasks import PAPER as TRAINING
from ntn_core.runs import NoSettings, Run, Source


def source(study: Study) -> Source:
    return generated() if study.quick else AUTHORS


def statistics(study: Study) -> list[Run]:
    return [Run(STATISTICS, NoSettings(), source(study), "Majority class")]


def runs(study: Study) -> list[Run]:
    """Every model at every weight decay and seed."""

    def scaled(preset: logic.Settings) -> logic.Settings:
        if not study.quick:
            return study.adjust(preset)
        # A narrow plain RNN never gets past the majority class.
        narrow = {} if preset.model == "nn" else {"dimension": 16, "k": 32}
        return study.adjust(preset, epochs=45, batch_size=8, **narrow)

    return [
        Run(TRAINING, replace(scaled(preset), weight_decay=decay, seed=seed), source(study), label)
        for label, preset in study.models(MODELS, logic.Settings()).items()
        for decay in study.values("weight_decays", WEIGHT_DECAYS[: 2 if study.quick else None])
        for seed in study.values("seeds", range(2 if study.quick else 5))
    ]
