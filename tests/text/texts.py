"""Made-up lists of tokens, and what PyTorch makes of each one alone, with no padding at all."""

import numpy as np
import torch

from tests.text import text_model


def texts(dice, rows=40, longest=9):
    lengths = [*dice.integers(1, longest + 1, rows - 2), longest, 1]
    return [dice.integers(2, text_model.WORDS, length).tolist() for length in lengths]


def padded(lists, value=0):
    longest = max(map(len, lists))
    return np.array([row + [value] * (longest - len(row)) for row in lists])


def ones(lists):
    return [[1] * len(row) for row in lists]


@torch.no_grad()
def one_by_one(model, lists):
    outputs = []
    for row in lists:
        ids = torch.tensor([row])
        others = {
            text_model.Inverting: (ids >= 0, torch.tensor([len(row)])),
            text_model.Tagger: (ids >= 0,),
        }
        outputs.append(model(ids, *others.get(type(model), ()))[0])
    return outputs


def assert_predicts(predictions, model, lists):
    np.testing.assert_allclose(predictions, torch.stack(one_by_one(model, lists)), atol=1e-5)


def token_loss(model, lists, tags):
    logits = torch.cat(one_by_one(model, lists), dim=1).T
    flat = torch.tensor([tag for row in tags for tag in row])
    return torch.nn.functional.cross_entropy(logits, flat).item()
