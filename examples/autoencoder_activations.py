"""How much of a language model's activations an autoencoder misses, and which of two is better.

Needs the `language-model` extra, and downloads distilbert/distilgpt2. The text is Python's help.
"""

from collections.abc import Callable
from pydoc_data.topics import topics

import torch
import transformers

import sumsq

MODEL, LAYER, TOKENS, RANK = "distilbert/distilgpt2", 3, 48, 64

paragraphs = [" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")]
texts = [text for text in dict.fromkeys(paragraphs) if len(text) > 80][:384]
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
model = transformers.AutoModel.from_pretrained(MODEL, dtype=torch.bfloat16)


@torch.no_grad()
def activations(texts: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
    """Of shape (batch, token, feature), in bfloat16, with the attention mask."""
    batch = tokenizer(texts, padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")
    return model(**batch, output_hidden_states=True).hidden_states[LAYER], batch.attention_mask


def autoencoder(samples: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """The best linear one projects on the leading principal components."""
    centre, basis = samples.mean(0), torch.linalg.eigh(samples.T.cov()).eigenvectors[:, -RANK:]
    return lambda y: (centre + (y - centre) @ basis @ basis.T).bfloat16()


y, mask = activations(texts[::2])
fitted_to_all = autoencoder(y[mask.bool()].float())
fitted_to_later = autoencoder(y[:, 1:][mask[:, 1:].bool()].float())

y, mask = activations(texts[1::2])
pred = fitted_to_all(y)

later = mask * (torch.arange(TOKENS) > 0)
every_token, later_tokens = (
    sumsq.decompose(y, pred, axis=(0, 1), where=where, pooled=True) for where in (mask, later)
)
print(f"FVU with the first token:    {every_token.fvu:.4f}")
print(f"FVU without the first token: {later_tokens.fvu:.4f}")
print(f"TSS that the first token brings: {1 - later_tokens.tss / every_token.tss:.1%}")

by_position = sumsq.fvu(y, pred, axis=0, where=mask[..., None], pooled=(-1,))
for position in (0, 1, 2, 4, 8, 16, 32, TOKENS - 1):
    print(f"position {position:2}: {by_position[position]:.4f}")

# Which is better on the later tokens? A document's tokens depend on each other, so each document
# stays within one group. The states do not grow, however many batches follow.
GROUPS, BATCH, held_out = 64, 32, texts[1::2]
a = b = sumsq.Moments.empty_like(y, axis=(0, 1), num_groups=GROUPS)
for start in range(0, len(held_out), BATCH):
    batch, real = activations(held_out[start : start + BATCH])
    document = start + torch.arange(len(batch))[:, None]
    counts = real * (torch.arange(real.shape[1]) > 0)
    options = {"axis": (0, 1), "where": counts, "groups": document % GROUPS, "num_groups": GROUPS}
    a = a.merge(sumsq.moments(batch, fitted_to_all(batch), **options))
    b = b.merge(sumsq.moments(batch, fitted_to_later(batch), **options))

gap = a.compare(b, pooled=True)
print(f"FVU when fitted to all tokens:   {a.interval(pooled=True)}")
print(f"FVU when fitted to later tokens: {b.interval(pooled=True)}")
print(f"Difference: {gap}")
if gap.p_value < 0.05:
    print(f"The autoencoder fitted to {'all' if gap.high < 0 else 'later'} tokens is better.")
else:
    print("These documents do not show which autoencoder is better.")
