"""How much of each layer of a language model the layer before explains, on held-out documents.

Needs the `language-model` and `plot` extras, and downloads distilbert/distilgpt2. The text is
Python's help. The picture goes to layer_probes.png.
"""

from collections.abc import Iterator
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import torch
import transformers

import sumsq

MODEL, TOKENS, BATCH, FOLDS = "distilbert/distilgpt2", 64, 24, 3
ALPHAS = [0.01, 1, 100, 10_000]

documents = list(dict.fromkeys(" ".join(text.split()) for text in topics.values()))
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
model = transformers.AutoModel.from_pretrained(MODEL)


@torch.no_grad()
def batches() -> Iterator[tuple[list[torch.Tensor], torch.Tensor, torch.Tensor]]:
    """Each layer's (batch, token, feature) in bfloat16, a mask, and each document's fold."""
    for start in range(0, len(documents), BATCH):
        texts = documents[start : start + BATCH]
        batch = tokenizer(
            texts, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt"
        )
        layers = model(**batch, output_hidden_states=True).hidden_states
        mask = batch.attention_mask.clone()
        mask[:, 0] = 0  # the first token's huge activations would be most of the variance
        folds = torch.arange(start, start + len(texts))[:, None] % FOLDS
        yield [layer.bfloat16() for layer in layers], mask, folds


states: dict[int, sumsq.Gram] = {}
for layers, mask, folds in batches():
    for k in range(1, len(layers)):
        new = sumsq.gram(
            layers[k - 1], layers[k], axis=(0, 1), where=mask, groups=folds, num_groups=FOLDS
        )
        states[k] = states[k].merge(new) if k in states else new

scores = {k: state.ridge(ALPHAS).held_out(pooled=True).r2.item() for k, state in states.items()}
for k, r2 in scores.items():
    print(f"layer {k} from layer {k - 1}: held-out R2 {r2:.3f}")

figure, ax = plt.subplots(figsize=(5, 3), layout="constrained")
ax.bar(list(scores), list(scores.values()))
ax.set(xlabel="layer", ylabel="held-out R² from the layer before", title=MODEL)
figure.savefig("layer_probes.png")
plt.close(figure)
