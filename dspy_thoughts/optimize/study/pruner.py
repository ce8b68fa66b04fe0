"""Stop a trial once it is clearly behind the best one."""

from statistics import fmean

import optuna

from dspy_thoughts.optimize.study.choice import SURE, standard_error


class PairedPruner(optuna.pruners.BasePruner):
    """Compares the scores on the same problems. Optuna's `WilcoxonPruner` takes longer than a replayed trial does."""

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        try:
            best, own = study.best_trial.intermediate_values, trial.intermediate_values
        except ValueError:  # No trial has finished within the limit.
            return False
        if not (gaps := [own[problem] - best[problem] for problem in own.keys() & best.keys()]):
            return False
        return fmean(gaps) + SURE * standard_error(gaps, max(1, *best.values())) < 0
