"""Model.chat, against `transformers`."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from hosts import run, site_with, torch_site

import kforge
from kforge.runtime.models import ModelError
from models import llama
from models.testing.checkpoint import seeded_weights

CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "You are a pirate."},
        {"role": "user", "content": "Hello!"},
        {"role": "assistant", "content": "Ahoy."},
        {"role": "user", "content": "Name three fish, s'il vous plaît."},
    ],
]

# All that published templates ask of Jinja and of `transformers`.
TEMPLATE = """\
{{- bos_token }}
{% set seen = namespace(dict(users=0)) %}
{% if tools is not none %}
  {{ tools | tojson(indent=1) }} {{ tools[0] | tojson }} {{ documents }}
{% endif %}
{{ strftime_now("%Y") | length }} {{ mood | default("calm") }} {{ pad_token is defined }}
{% for message in messages %}
  {% if message.role == "system" %}{% continue %}{% endif %}
  {% if message.role == "user" %}{% set seen.users = seen.users + 1 %}{% endif %}
  {% if message.role == "judge" %}{{ raise_exception("No judges!") }}{% endif %}
  [{{ message["role"] }}] {% generation %}{{ message.content.strip() }}{% endgeneration %}
  {{- eos_token }} {{ "name" in message }}
  {% if loop.index > 9 %}{% break %}{% endif %}
{% endfor %}
{% if add_generation_prompt %}{{ seen.users }}:{% endif %}
"""
TOOLS = [{"type": "function", "function": {"name": "météo", "description": "<b> & 'c'"}}]


def test_prompts_and_replies_are_those_of_transformers(cpu_files, fetched, seeded, tmp_path):
    library, smollm2 = cpu_files["libllama2_cpu.so"], fetched("smollm2_135m")
    config = {
        "bos_token": {"__type": "AddedToken", "content": "<s>"},
        "eos_token": "</s>",
        "pad_token": None,
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": [
            {"name": "default", "template": TEMPLATE},
            {"name": "tool_use", "template": "Tools! " + TEMPLATE},
        ],
    }
    seeded.save(max_position_embeddings=400)
    (seeded.path / "tokenizer_config.json").write_text(json.dumps(config))
    newer = shutil.copytree(seeded.path, tmp_path / "newer")
    (newer / "chat_template.jinja").write_text(TEMPLATE + "From its own file")
    (newer / "additional_chat_templates").mkdir()
    (newer / "additional_chat_templates/tool_use.jinja").write_text(TEMPLATE + "With tools")
    (newer / "special_tokens_map.json").write_text('{"eos_token": "<unk>"}')
    chat = [*CHATS[1], {"role": "user", "content": " x ", "name": None}]
    rendered = [(seeded.path, {}), (seeded.path, {"tools": TOOLS}), (newer, {"mood": "glad"})]
    rendered += [(newer, {"tools": TOOLS})]
    jobs = [(str(smollm2), each, {}, 24) for each in CHATS]
    jobs += [(str(folder), chat, variables, 0) for folder, variables in rendered]
    env = {
        "PYTHONPATH": f"{site_with('transformers==5.27.1')}:{torch_site()}",
        "HF_HUB_OFFLINE": "1",
    }
    script = Path(__file__).with_name("chat_reference.py")
    first, second, *others = json.loads(run(sys.executable, script, json.dumps(jobs), env=env))

    model = kforge.load_model(library, smollm2)
    assert model.chat(CHATS[0], 24) == first["reply"] == "The capital of France is Paris."
    assert model.chat(CHATS, 24) == [first["reply"], second["reply"]]
    assert "".join(model.chat(CHATS[1], 24, stream=True)) == second["reply"]

    for (folder, variables), expected in zip(rendered, others, strict=True):
        model = kforge.load_model(library, folder)
        options = {"tools": variables.pop("tools", None), "variables": variables}
        assert model.chat_prompt(chat, **options) == expected["prompt"]
        assert expected["ids"].count(1) == 1  # BOS
        # Some replies start with a space, which this tokenizer takes off a text.
        for seed in range(6):
            sampling = {"temperature": 1, "seed": seed}
            (reply,) = model.complete([expected["ids"]], 2, **sampling)
            text = model.chat(chat, 2, **options, **sampling)
            assert text == reply.text.removeprefix(" ")


def test_a_quantised_checkpoint_keeps_its_templates(cpu_files, quantizer, seeded, tmp_path):
    seeded.config["intermediate_size"] = 128
    seeded.weights = seeded_weights(seeded.config, llama.shapes(seeded.config))
    seeded.save()
    (seeded.path / "additional_chat_templates").mkdir()
    (seeded.path / "additional_chat_templates/tool_use.jinja").write_text("tools")
    (seeded.path / "chat_template.jinja").write_text("plain")
    quantizer.run(seeded.path, "q8_0", tmp_path)
    model = kforge.load_model(cpu_files["libllama2_cpu.so"], tmp_path)
    assert [model.chat_prompt(CHATS[0], tools=x) for x in (None, TOOLS)] == ["plain", "tools"]


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        (None, "has no chat template"),
        (TEMPLATE, "fails: No judges!"),
        ("{% if %}", "fails: Expected an expression"),
        ("{{ messages.__class__.__mro__ }}", "'__class__' of 'list' object is unsafe"),
        ("{{ messages.clear() }}", "'clear' of 'list' object is unsafe"),
        ("{{ dict.clear(messages[0]) }}", "has no attribute 'clear'"),
        ("{{ namespace(__html__=1) }}", "'__html__' in a namespace is unsafe"),
        ("{% set n = namespace() %}{% set n._a = 1 %}", "'_a' in a namespace is unsafe"),
        ("{{ 1 | tojson(default=range) }}", "unexpected keyword argument 'default'"),
        ("{% include 'config.json' %}", "no loader"),
    ],
)
def test_a_template_that_cannot_serve(cpu_files, seeded, template, problem):
    if template:
        (seeded.path / "chat_template.jinja").write_text(template)
    model = kforge.load_model(cpu_files["libllama2_cpu.so"], seeded.path)
    with pytest.raises(ModelError, match=problem):
        model.chat([{"role": "judge", "content": "Order!"}])
    with pytest.raises(ModelError, match="a chat must be a list like"):
        model.chat("Hello")
    with pytest.raises(ModelError, match="give each tool as its JSON schema"):
        model.chat(CHATS[0], tools=[print])
