"""What `transformers` makes of the cases, and of published checkpoints.

usage: reference.py OUTPUT_FOLDER [CHECKPOINT...]
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from cases import CASES
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TOKENS = torch.randint(96, (1, 160), generator=torch.Generator().manual_seed(0))
PROMPTS = ["Once upon a time", "The café's menu, in 2019:\n\n  1. Crêpes<|endoftext|>def f(x):"]


def untrained(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).float().eval()


def enliven(model):
    """The usual weights are so small that attention is uniform, and gains and biases do nothing."""
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight += 0.2 * torch.randn_like(weight)
        else:
            weight.normal_(std=weight.shape[0 if ".c_" in name else -1] ** -0.5)


def save_case(folder, case):
    torch.manual_seed(0)
    model = untrained(folder, case.config)
    enliven(model)
    logits = [model(TOKENS).logits[0]]
    for mistake in case.mistakes:
        other = untrained(folder, case.config | mistake)
        other.load_state_dict(model.state_dict())
        logits.append(other(TOKENS).logits[0])
    model.save_pretrained(folder)
    np.savez(folder / "reference.npz", tokens=TOKENS[0], logits=torch.stack(logits))


def continuations(folder):
    model = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0].tolist()
        yield {"prompt": prompt, "ids": ids}


if __name__ == "__main__":
    output, *published = map(Path, sys.argv[1:])
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name, case in CASES.items():
        save_case(output / name, case)
    found = {str(folder): list(continuations(folder)) for folder in published}
    (output / "greedy.json").write_text(json.dumps(found))
