"""usage: bert_reference.py FOLDER MINILM. Writes what `transformers` gives, for test_bert.py."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer, BertConfig, BertForPreTraining, BertModel

folder, minilm = map(Path, sys.argv[1:])
torch.set_grad_enabled(False)
torch.set_num_threads(1)
torch.manual_seed(0)
found = {}

texts = json.loads((folder / "texts.json").read_text())
tokenizer, model = AutoTokenizer.from_pretrained(minilm), BertModel.from_pretrained(minilm)
for most in (256, 512):
    batch = tokenizer(texts, padding=True, truncation=True, max_length=most, return_tensors="pt")
    mask = batch["attention_mask"][..., None]
    assert mask.shape[1] == most
    found[f"mean_{most}"] = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)

sizes = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96}
config = BertConfig(vocab_size=90, num_hidden_layers=2, max_position_embeddings=50, **sizes)
seeded = BertForPreTraining(config).eval()
for name, weight in seeded.named_parameters():
    is_gain = name.endswith("LayerNorm.weight")
    weight.normal_(float(is_gain), 0.3 if weight.ndim == 1 else weight.shape[1] ** -0.5)
seeded.save_pretrained(folder / "seeded")
tokens, types = torch.randint(90, (4, 50)), torch.randint(2, (4, 50))
positions = torch.arange(50).expand(4, 50)
mask = positions < torch.tensor([[7], [50], [1], [26]])
hidden = seeded.bert(tokens, attention_mask=mask, token_type_ids=types).last_hidden_state
padded = {"tokens": tokens, "types": types, "positions": positions, "hidden": hidden}
np.savez(folder / "reference.npz", **found, **{name: x[mask] for name, x in padded.items()})
