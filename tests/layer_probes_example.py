"""`nox -s language_model` runs this. pytest does not collect it, since it downloads a model."""

import runpy

import numpy as np
from shared import ROOT
from sklearn.linear_model import Ridge


def test_the_layer_probes_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(ROOT / "examples" / "layer_probes.py"))
    assert (tmp_path / "layer_probes.png").stat().st_size
    assert list(found["scores"]) == [1, 2, 3, 4, 5, 6]

    rows = [
        [a[mask > 0].double().numpy() for a in (layers[2], layers[3], folds.expand_as(mask))]
        for layers, mask, folds in found["batches"]()
    ]
    x, y, folds = map(np.concatenate, zip(*rows, strict=True))

    def errors(alpha, among, fold):
        train, test = among & (folds != fold), folds == fold
        return ((y[test] - Ridge(alpha).fit(x[train], y[train]).predict(x[test])) ** 2).sum(0)

    rss = 0
    for fold in range(3):
        rest, others = folds != fold, {0, 1, 2} - {fold}
        inner = [sum(errors(alpha, rest, k) for k in others) for alpha in found["ALPHAS"]]
        outer = [errors(alpha, rest, fold) for alpha in found["ALPHAS"]]
        rss += np.choose(np.argmin(inner, axis=0), outer).sum()
    assert abs(found["scores"][3] - (1 - rss / (len(y) * y.var(0).sum()))) < 1e-9
