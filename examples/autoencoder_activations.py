"""How much of a language model's activations a low-rank autoencoder leaves unexplained.

Needs the `language-model` extra, and downloads distilbert/distilgpt2. The text is Python's help.
"""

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


# The best linear autoencoder projects on the leading principal components.
y, mask = activations(texts[::2])
samples = y[mask.bool()].float()
centre, basis = samples.mean(0), torch.linalg.eigh(samples.T.cov()).eigenvectors[:, -RANK:]

y, mask = activations(texts[1::2])
pred = (centre + (y - centre) @ basis @ basis.T).bfloat16()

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
