"""`nox -s language_model` runs this. pytest does not collect it, since it downloads a model."""

import runpy

from exact import assert_close
from shared import ROOT


def test_the_autoencoder_example():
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
