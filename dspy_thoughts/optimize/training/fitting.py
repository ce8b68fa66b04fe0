"""Fit a network to labelled states: its head alone, or all but its embeddings."""

import copy
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from random import Random
from statistics import fmean

import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluator import auroc
from dspy_thoughts.lm.learned.network import Network, Text
from dspy_thoughts.lm.learned.weights import Shape, Weights
from dspy_thoughts.lm.threads import on_worker

BATCH, BATCHES_PER_BUCKET = 32, 16
# The inverse L2 penalties tried for the head, from the strongest penalty to the weakest.
INVERSE_PENALTIES = (0.0001, 0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
# Early stopping: the number of epochs with no gain on validation.
PATIENCE = 4
MISJUDGED_WEIGHT = 3
RATE_OF_ONE_LAYER = 6e-4
# The minimum states in an epoch, so that a small data set gets enough steps between validations.
MIN_EPOCH = 256

Point = dict[str, float]


class Fitter:
    """Trains a network. Each fit continues from the last, and keeps the weights that did best on validation."""

    def __init__(self, base: str, layers: int | None, seed: int, report: Callable[[Point, int, int], None]) -> None:
        self._base, self._layers, self._report = base, layers, report
        self._network: Network | None = None
        self._rng = Random(seed)

    def network_for(self, states: Sequence[LabelledState]) -> Network:
        if not self._network:
            prefix, suffix = _common_affixes([Text.of(state.inputs).candidate for state in states])
            shape = Shape(base=self._base, layers=self._layers, prefix=prefix, suffix=suffix)
            self._network = on_worker(Network, shape)
            for parameter in self._network.head.parameters():
                torch.nn.init.zeros_(parameter)
        return self._network

    def weights(self) -> Weights:
        return on_worker(self.network_for([]).weights)

    def fit_head(
        self, train: Sequence[LabelledState], val: Sequence[LabelledState], misjudged: Collection[str]
    ) -> None:
        """Fit a logistic regression on the frozen model's features. A soft label is part win and part loss."""
        network = self.network_for(train)
        network.body.requires_grad_(False)
        scaler, (features, held) = StandardScaler(), (network.all_features(_texts(s)).cpu() for s in (train, val))
        rows, weights = scaler.fit_transform(features.double().numpy()), np.array(_sample_weights(train, misjudged))
        labels, best = np.array([state.label for state in train]), _BestCheckpoint(network)
        shares = np.concatenate([labels, 1 - labels]) * np.tile(weights / weights.mean(), 2)
        rows, wins, shares = (x[shares > 0] for x in (np.tile(rows, (2, 1)), np.repeat([1, 0], len(train)), shares))
        model = LogisticRegression(solver="newton-cholesky", warm_start=True)
        for done, inverse_penalty in enumerate(INVERSE_PENALTIES, 1):
            slopes = model.set_params(C=inverse_penalty).fit(rows, wins, shares).coef_ / scaler.scale_
            head = {"weight": slopes, "bias": model.intercept_ - slopes @ scaler.mean_}
            network.head.load_state_dict({name: torch.tensor(values) for name, values in head.items()})
            point = _validation_metrics(val, network.head(held.to(network.device))[:, 0].detach().cpu())
            self._report(point, done, len(INVERSE_PENALTIES))
            best.update(point)
            if best.age == 2:
                break
        best.restore()

    def fine_tune(
        self,
        train: Sequence[LabelledState],
        val: Sequence[LabelledState],
        misjudged: Collection[str],
        *,
        epochs: int,
        rate: float | None,
        seconds: float,
    ) -> None:
        network, deadline = self.network_for(train), time.monotonic() + seconds
        network.body.get_input_embeddings().requires_grad_(False)
        texts, weights, steps = _texts(train), _sample_weights(train, misjudged), max(len(train), MIN_EPOCH) // BATCH
        rate = rate or RATE_OF_ONE_LAYER / network.body.config.num_hidden_layers
        optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], rate, fused=True)
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 2, steps * epochs)

        def step(batch: list[int]) -> float:
            labels = torch.tensor([train[n].label for n in batch], device=network.device)
            with torch.autocast("cpu", torch.bfloat16, enabled=_has_native_bfloat16()):
                log_odds = network([texts[n] for n in batch])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(log_odds.float(), labels)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            return loss.item()

        best = _BestCheckpoint(network)
        best.update(_validation_metrics(val, network.log_odds(_texts(val))))
        for epoch in range(epochs):
            losses = []
            for batch in self._batches(texts, weights, steps):
                losses.append(on_worker(step, batch))
                if time.monotonic() > deadline:
                    break
            point = _validation_metrics(val, network.log_odds(_texts(val)))
            self._report(point | {"train_loss": fmean(losses)}, epoch + 1, epochs)
            best.update(point)
            # Early epochs at a high learning rate often do worse than the last round, and then recover.
            if (best.age >= PATIENCE and 2 * epoch >= epochs) or time.monotonic() > deadline:
                break
        best.restore()

    def _batches(self, texts: Sequence[Text], weights: Sequence[float], count: int) -> list[list[int]]:
        """Sample batches by weight. Texts are bucketed by length to reduce padding."""
        drawn = self._rng.choices(range(len(texts)), weights, k=count * BATCH)
        for start in range(0, len(drawn), bucket := BATCH * BATCHES_PER_BUCKET):
            drawn[start : start + bucket] = sorted(drawn[start : start + bucket], key=lambda n: len(texts[n].context))
        return self._rng.sample([drawn[start : start + BATCH] for start in range(0, len(drawn), BATCH)], count)


class _BestCheckpoint:
    def __init__(self, network: Network) -> None:
        self._network, self._score, self.age = network, (-1.0, 0.0), 0

    def update(self, point: Point) -> None:
        self.age += 1
        if (score := (point["val_auroc"], -point["val_loss"])) > self._score:
            trained = {name: p.detach() for name, p in self._network.named_parameters() if p.requires_grad}
            self._score, self._state, self.age = score, on_worker(copy.deepcopy, trained), 0

    def restore(self) -> None:
        on_worker(partial(self._network.load_state_dict, strict=False), self._state)


def _has_native_bfloat16() -> bool:
    """Mixed precision about halves a step's time on such a CPU. Emulated bfloat16 is slower."""
    return torch.cpu._is_avx512_bf16_supported()


def _validation_metrics(val: Sequence[LabelledState], log_odds: torch.Tensor) -> Point:
    """Return validation loss and AUROC. AUROC is averaged over depths, since a beam compares within one depth."""
    valued = list(zip(val, log_odds.tolist(), strict=True))
    levels = [[pair for pair in valued if pair[0].depth == depth] for depth in {state.depth for state in val}]
    found = [(area, len(level)) for level in levels if (area := auroc(level)) is not None]
    found = found or [(auroc(valued) or 0.5, 1)]
    loss = torch.nn.functional.binary_cross_entropy_with_logits(log_odds, torch.tensor([s.label for s in val]))
    return {"val_auroc": fmean(*zip(*found, strict=True)), "val_loss": loss.item()}


def _sample_weights(states: Sequence[LabelledState], misjudged: Collection[str]) -> list[float]:
    """Weight states by the inverse square root of their (depth, label) count, which upweights rare positives."""
    sizes = Counter((state.depth, state.wins) for state in states)
    return [sizes[s.depth, s.wins] ** -0.5 * (MISJUDGED_WEIGHT if s.key in misjudged else 1) for s in states]


def _texts(states: Sequence[LabelledState]) -> list[Text]:
    return [Text.of(state.inputs) for state in states]


def _common_affixes(texts: list[str]) -> tuple[str, str]:
    start, end = os.path.commonprefix(texts), os.path.commonprefix([text[::-1] for text in texts])  # noqa: RUF071
    return start[: start.rfind(" ") + 1], end[: end.rfind(" ") + 1][::-1]
