"""Lightning, Keras and Hugging Face's `Trainer`, each in processes of its own."""

import importlib.util
import json
import re
import socket
import textwrap
from concurrent.futures import ThreadPoolExecutor

import exact
import numpy as np
import pytest
from exact import assert_close
from processes import run_python
from shared import ROOT

DATA = """
import json, numpy as np
rng = np.random.default_rng(0)
y = (1e4 + rng.normal(size=(48, 3)) * [1, 2, 10]).astype(np.float32)
pred = (y + rng.normal(size=(48, 3)) + 0.25).astype(np.float32)
weights = rng.uniform(size=48).astype(np.float32)
"""
exec(DATA, data := {})
Y, PRED, WEIGHTS = data["y"], data["pred"], data["weights"]


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


# The learning rate is 0, so that the predictions are known. `seen` is never reset.
LIGHTNING = """
import lightning, torch
from sumsq.torchmetrics import FVU, ExplainedVariance, R2Score

class Model(lightning.LightningModule):
    persists = True

    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(3))
        self.r2, self.explained, self.seen = R2Score(), ExplainedVariance(), FVU()
        self.seen.persistent(self.persists)

    def training_step(self, batch):
        pred, y = batch[0] + self.shift, batch[1]
        self.r2(pred, y)
        self.seen.update(pred, y)
        self.log("r2", self.r2, on_step=True, on_epoch=True)
        return ((pred - y) ** 2).mean()

    def validation_step(self, batch):
        self.explained.update(*batch)
        self.log("explained_variance", self.explained)

    def on_train_end(self):
        logs = {name: x.item() for name, x in self.trainer.callback_metrics.items()}
        seen = self.seen.decompose()
        print(json.dumps(logs | {"n": seen.n.tolist(), "fvu": seen.fvu.tolist()}))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)

def fit(epochs, checkpoint=None, **options):
    pairs = torch.utils.data.TensorDataset(torch.tensor(pred), torch.tensor(y))
    batches = torch.utils.data.DataLoader(pairs, 10)
    trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu",
        logger=False, enable_checkpointing=False, enable_progress_bar=False,
        enable_model_summary=False, **options)
    trainer.fit(Model(), batches, batches, ckpt_path=checkpoint)
    return trainer
"""


def assert_logs(printed, counts):
    expected, lines = exact.decompose(Y, PRED), printed.splitlines()
    for logs, count in zip(map(json.loads, lines), counts, strict=True):
        assert_close(logs["r2_epoch"], expected["r2"].mean(), 1e-6)
        assert_close(logs["explained_variance"], expected["explained_variance"].mean(), 1e-6)
        assert_close(logs["fvu"], expected["fvu"], 1e-12)
        assert logs["n"] == [count] * 3


@needs("lightning")
@pytest.mark.backend("torch")
def test_lightning_logs_saves_and_resumes(tmp_path):
    file = str(tmp_path / "last.ckpt")
    script = f"fit(1).save_checkpoint({file!r})\nfit(2, {file!r})"
    assert_logs(run_python(DATA + LIGHTNING + script), [48, 96])


@needs("lightning")
@pytest.mark.backend("torch")
@pytest.mark.slow
def test_lightning_on_two_processes(tmp_path):
    """Lightning saves rank 0's `state_dict`, so the manual's hooks save the state of both."""
    script = f"""
        import datetime, os, sys, time, sumsq

        def save(self, checkpoint):
            checkpoint["seen"] = self.seen.state().to_dict()

        def load(self, checkpoint):
            if self.global_rank == 0:
                self.seen.merge_state(sumsq.Moments.from_dict(checkpoint["seen"]))

        Model.on_save_checkpoint, Model.on_load_checkpoint, Model.persists = save, load, False
        rank, timeout = int(os.environ["LOCAL_RANK"]), datetime.timedelta(seconds=100)
        store, file = {(tmp_path / "store").as_uri()!r}, {str(tmp_path / "last.ckpt")!r}
        torch.distributed.init_process_group("gloo", store, timeout, 2, rank)
        fit(1, devices=2, strategy="ddp").save_checkpoint(file)
        fit(2, file, devices=2, strategy="ddp")
        sys.stdout.flush()
        time.sleep(1)  # for the other rank to finish
        os._exit(0)  # gloo's threads can abort an interpreter that is shutting down
    """

    def run(rank):
        environment = {"LOCAL_RANK": str(rank), "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        return run_python(DATA + LIGHTNING + textwrap.dedent(script), **environment)

    with ThreadPoolExecutor(2) as ranks:
        for printed in ranks.map(run, range(2)):
            assert_logs(printed, [48, 96])


KERAS = """
import doctest, os, keras, pytest, sumsq.keras
from sumsq.keras import FVU, R2

def model_of(shape, *layers, **metrics):
    model = keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(
        shape[-1], use_bias=False, kernel_initializer="identity")])
    model.compile(keras.optimizers.SGD(0.0), "mse", **metrics)
    return model

r2, quiet = R2(), {"verbose": 0, "batch_size": 20}
model = model_of((3,), metrics=[r2], weighted_metrics=[FVU(baseline=[1e4] * 3)])
logs = model.fit(
    pred, y, sample_weight=weights, epochs=2, validation_data=(pred[:20], y[:20]), **quiet
).history
found = {name: x[-1] for name, x in logs.items()}
model.evaluate(pred, y, **quiet)
state = r2.state()
model.evaluate(pred[:20], y[:20], **quiet)
found["ess"] = state.decompose().ess.tolist()

model.save(file := os.path.join(os.environ["KERAS_HOME"], "model.keras"))
loaded = keras.models.load_model(file)
found["loaded"] = loaded.evaluate(pred, y, sample_weight=weights, return_dict=True, **quiet)["fvu"]

column = model_of((1,), metrics=[R2()])
found["column"] = column.evaluate(pred[:, :1], y[:, 0], **quiet)[1]

padded = np.where(np.arange(48)[:, None] % 4 < 3, pred, 0).reshape(12, 4, 3)
masked = model_of((4, 3), keras.layers.Masking(), metrics=[R2(axis=(0, 1))])
found["masked"] = masked.evaluate(padded, y.reshape(12, 4, 3), **quiet)[1]

grouped = FVU(num_groups=2, nan_policy="omit")
for target in (y, y * np.nan):
    grouped.update_state(target, pred, groups=np.arange(48) % 2)
with pytest.raises(ValueError, match="same axis"):
    grouped.update_state(y[:, :2], pred[:, :2], groups=np.arange(48) % 2)
found["groups"] = grouped.result().tolist()

assert np.isnan(float(R2().result()))
assert doctest.testmod(sumsq.keras).failed == 0
print(json.dumps(found))
"""


@needs("keras")
@pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=pytest.mark.backend(name)) for name in ("jax", "torch")]
)
@pytest.mark.slow
def test_keras(backend, tmp_path):
    def pooled(name, rows=slice(None), **options):
        return exact.decompose(Y[rows], PRED[rows], pooled=True, **options)[name]

    weighted = pooled("fvu", weights=WEIGHTS[:, None], baseline=1e4)
    expected = {
        "r2": pooled("r2"),
        "val_r2": pooled("r2", slice(20)),
        "fvu": weighted,
        "loaded": weighted,
        "ess": exact.decompose(Y, PRED)["ess"],
        "column": exact.decompose(Y, PRED)["r2"][0],
        "masked": pooled("r2", np.arange(48) % 4 < 3),
        "groups": [pooled("fvu", slice(g, None, 2)) for g in range(2)],
    }
    found = json.loads(run_python(DATA + KERAS, KERAS_BACKEND=backend, KERAS_HOME=str(tmp_path)))
    for name, x in expected.items():
        assert_close(found[name], x, 1e-5, name=name)


# The model returns its input, and the batches of 10 leave a short last one.
HUGGING_FACE = """
import torch, transformers

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x, labels):
        return {"loss": self.shift**2, "logits": x + self.shift}

def scores(model, rows, recipe, is_streamed):
    exec(recipe, names := {})
    arguments = transformers.TrainingArguments(
        FOLDER, per_device_eval_batch_size=10, batch_eval_metrics=is_streamed, use_cpu=True,
        report_to=[], disable_tqdm=True, eval_strategy="epoch", num_train_epochs=2,
        learning_rate=0.0, save_strategy="no",
    )
    metrics = names["StreamedMetrics"]() if is_streamed else names["compute_metrics"]
    trainer = transformers.Trainer(
        model, arguments, train_dataset=rows[:4], eval_dataset=rows, compute_metrics=metrics
    )
    trainer.train()
    logs = [x for x in trainer.state.log_history if "eval_r2" in x]
    return [[x["eval_r2"], x["eval_rmse"]] for x in logs]

torch.manual_seed(0)
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "vocab_size": 16}
config = transformers.BertConfig(num_hidden_layers=1, num_labels=1, initializer_range=1.0, **sizes)
bert, ids = transformers.BertForSequenceClassification(config).eval(), torch.randint(16, (48, 5))
logits = bert(ids).logits.detach()[:, 0]
labels = logits + 0.5 * logits.std() * torch.randn(48)
padded = np.where(np.arange(3) <= np.arange(48)[:, None] % 3, y, np.float32(-100))
by_token = "batch.predictions, axis=(0, 1), where=batch.label_ids != -100"
cases = {
    "head": (bert, [{"input_ids": a, "labels": float(b)} for a, b in zip(ids, labels)], RECIPE),
    "columns": (Model(), [{"x": a, "labels": b} for a, b in zip(pred, y)], RECIPE),
    "tokens": (
        Model(),
        [{"x": a, "labels": b} for a, b in zip(pred, padded)],
        RECIPE.replace("batch.predictions", by_token),
    ),
}
found = {name: scores(*case, False) + scores(*case, True) for name, case in cases.items()}
print(json.dumps(found | {"series": [labels.tolist(), logits.tolist()]}))
"""


@needs("transformers")
@needs("accelerate")
@pytest.mark.backend("torch")
@pytest.mark.slow
def test_the_manual_s_recipe_in_hugging_face_s_trainer(tmp_path):
    page = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
    recipe = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2])
    script = f"RECIPE, FOLDER = {recipe!r}, {str(tmp_path)!r}" + DATA + HUGGING_FACE
    found = json.loads(run_python(script, HF_HUB_OFFLINE="1").splitlines()[-1])
    is_token = np.arange(3) <= np.arange(48)[:, None] % 3
    series = {"head": np.array(found["series"]), "columns": (Y, PRED)}
    for name, (y, pred) in (series | {"tokens": (Y[is_token], PRED[is_token])}).items():
        expected = exact.decompose(y, pred, pooled=True)
        # Two epochs of each recipe. The batch size moves the last bits of the head's float32.
        assert_close(found[name], [[expected["r2"], np.sqrt(expected["mse"])]] * 4, 1e-5)
