"""What each of the paper's ideas buys the default network, on the design study.

Two seeds of the whole network show what is only chance.
"""

import argparse
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

from studies import answer_of, one_core, scores, split

import cnnfd
from cnnfd.surrogate.unet import loss
from cnnfd.surrogate.unet.layers import AttentionGate
from cnnfd.surrogate.unet.method import UNet
from cnnfd.surrogate.unet.recipe import RECIPES


def without_term(name: str) -> AbstractContextManager:
    whole = loss.loss_terms
    return mock.patch.object(loss, "loss_terms", lambda *given: (terms := whole(*given)) | {name: 0 * terms[name]})


def without_baseline() -> AbstractContextManager:
    whole = UNet.untrained

    def untrained(*given) -> UNet:
        method = whole(*given)
        method.network.baseline.zero_()
        return method

    return mock.patch.object(UNet, "untrained", untrained)


VARIANTS = {
    "whole": nullcontext(),
    "whole, another seed": nullcontext(),
    "no baseline input": without_baseline(),
    "one pass": mock.patch.dict(RECIPES, default=replace(RECIPES["default"], passes=1)),
    "no attention": mock.patch.object(AttentionGate, "forward", lambda gate, skip, signal: skip),
} | {f"no {term} term": without_term(term) for term in ("field", "gradient", "profile", "integral")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--epochs", type=int)
    options = parser.parse_args()
    one_core()
    training, test = split("design", options.scratch)
    for name in options.variants:
        start, folder, seed = time.process_time(), options.scratch / "ablation" / name, int("seed" in name)
        with VARIANTS[name]:
            model = cnnfd.train(training.path, output=folder, method="unet", epochs=options.epochs, seed=seed)
            print(name, f"{time.process_time() - start:.0f} s", scores(answer_of(model, test), test), flush=True)


if __name__ == "__main__":
    main()
