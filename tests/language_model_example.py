"""`nox -s language_model` runs this. pytest does not collect it, since it downloads a model."""

import runpy

import torch
from exact import assert_close
from shared import ROOT


def test_the_autoencoder_example(capsys):
    found = runpy.run_path(str(ROOT / "examples" / "autoencoder_activations.py"))
    y, pred = found["y"].double(), found["pred"].double()

    def formula(y, pred):
        return ((y - pred) ** 2).sum() / ((y - y.mean(0)) ** 2).sum()

    for name, mask in (("every_token", found["mask"] > 0), ("later_tokens", found["later"] > 0)):
        assert_close(found[name].fvu, formula(y[mask], pred[mask]), 1e-11)
    last = found["mask"][:, -1] > 0
    assert 0 < last.sum() < len(last)
    assert_close(found["by_position"][-1], formula(y[last, -1], pred[last, -1]), 1e-11)
    assert found["later_tokens"].fvu > 10 * found["every_token"].fvu

    # The jackknife by its definition, on the batches that were streamed.
    texts, size, rows, groups = found["held_out"], found["BATCH"], [], []
    for start in range(0, len(texts), size):
        batch, real = found["activations"](texts[start : start + size])
        document, token = real[:, 1:].nonzero().T
        series = batch, found["fitted_to_all"](batch), found["fitted_to_later"](batch)
        rows.append(torch.stack(series)[:, document, token + 1].double())
        groups.append((start + document) % found["GROUPS"])
    (y, a, b), groups = torch.cat(rows, 1), torch.cat(groups)
    gain = ((y - a) ** 2 - (y - b) ** 2).sum(1)

    def gap(keep):
        return gain[keep].sum() / (y[keep].var(0, correction=0).sum() * keep.sum())

    without = torch.stack([gap(groups != k) for k in groups.unique()])
    assert_close(found["gap"].estimate, gap(groups >= 0), 1e-9)
    assert_close(found["gap"].stderr, without.std(correction=0) * (len(without) - 1) ** 0.5, 1e-9)
    assert "fitted to later tokens is better" in capsys.readouterr().out
