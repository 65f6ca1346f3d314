"""Answers a JSON list of chats with `transformers`: their tokens, and any greedy replies."""

import json
import sys

from transformers import AutoTokenizer


def answer(folder, messages, variables, steps):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    variables = {"add_generation_prompt": True} | variables
    prompt = tokenizer.apply_chat_template(messages, tokenize=False, **variables)
    ids = tokenizer.apply_chat_template(messages, **variables)["input_ids"]
    if not steps:
        return {"prompt": prompt, "ids": ids}

    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = model.generate(torch.tensor([ids]), max_new_tokens=steps, do_sample=False)[0]
    return {"prompt": prompt, "reply": tokenizer.decode(tokens[len(ids) :], True)}


print(json.dumps([answer(*chat) for chat in json.loads(sys.argv[1])]))
