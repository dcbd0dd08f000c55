"""The real clients, and the requests of real apps, against the real model."""

import base64
import io
import json
import subprocess
import sys

import jsonschema
import ollama
import openai
import pytest
from PIL import Image

from tests.support.helpers import CAT, COFFEE, ROOT, about, data_url, json_lines

ANIMAL = "What animal is this?"
REVIEW = {
    "type": "object",
    "properties": {
        "title": {"type": "string", "maxLength": 80},
        "scene": {"type": "string", "minLength": 60, "maxLength": 300},
        "objects": {"type": "array", "items": {"$ref": "#/$defs/an_object"}},
        "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        "threat_level": {"type": "integer", "minimum": 0, "maximum": 2},
    },
    "required": ["title", "scene", "objects", "confidence", "threat_level"],
    "additionalProperties": False,
    "$defs": {"an_object": {"type": "string", "description": "a thing"}},
}


def bare(path):
    return base64.b64encode(path.read_bytes()).decode()


def image(path):
    return {"type": "image_url", "image_url": {"url": data_url(path), "detail": "low"}}


@pytest.fixture
def gpt(real):
    return openai.OpenAI(base_url=f"{real.url}/v1", api_key="unused", max_retries=0)


def test_openai_chat_whole_and_streamed(gpt):
    whole = gpt.chat.completions.create(model="gpt-4o", messages=about(CAT, ANIMAL))
    text = whole.choices[0].message.content
    assert "cat" in text.lower() and whole.choices[0].finish_reason == "stop"
    assert whole.usage.prompt_tokens > 64 and whole.flb_edge["method"] == "grounded"
    with gpt.chat.completions.stream(
        model="x", messages=about(CAT, ANIMAL), stream_options={"include_usage": True}
    ) as stream:
        final = stream.get_final_completion()
    assert (final.choices[0].message.content, final.usage) == (text, whole.usage)
    assert [model.id for model in gpt.models.list()] == [whole.model] == [gpt.models.retrieve("x").id]


def test_a_plain_request_for_a_description_is_checked(gpt):
    answer = gpt.chat.completions.create(
        model="x", messages=about(CAT, "What's in this image?"), extra_body={"length": "short"}
    )
    assert answer.flb_edge["checked"]
    assert "cat" in [found["name"].split()[-1] for found in answer.flb_edge["objects"]]


def test_openai_responses_whole_and_streamed(gpt):
    parts = [{"type": "input_text", "text": ANIMAL}, {"type": "input_image", "image_url": data_url(CAT)}]
    request = {"model": "x", "input": [{"role": "user", "content": parts}], "instructions": "Be brief."}
    whole = gpt.responses.create(**request)
    assert "cat" in whole.output_text.lower() and whole.status == "completed"
    with gpt.responses.stream(**request) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == whole.output_text
    assert gpt.responses.create(model="x", input="Tell a story.", max_output_tokens=2).status == "incomplete"
    with pytest.raises(openai.BadRequestError, match="nothing is stored"):
        gpt.responses.create(model="x", input="And?", previous_response_id=whole.id)


@pytest.mark.parametrize("cap", [None, 110])
def test_frigate_sends_88_frames_and_a_schema(gpt, real, cap):
    frames = [image(CAT)] * 87 + [image(COFFEE)]
    parts = [{"type": "text", "text": "Describe what happens in these frames."}, *frames]
    form = {"type": "json_schema", "json_schema": {"name": "review", "schema": REVIEW, "strict": True}}
    answer = gpt.chat.completions.create(
        model="x", messages=[{"role": "user", "content": parts}], response_format=form, max_tokens=cap
    )
    jsonschema.validate(json.loads(answer.choices[0].message.content), REVIEW)
    assert (answer.flb_edge["images_received"], answer.flb_edge["images_used"]) == (88, 2)
    (card,) = real.get("/v1/models").json()["data"]
    assert card["max_model_len"] == card["meta"]["n_ctx"] == 8192 and card["aliases"] == ["flb-edge"]
    assert (
        "image" in card["architecture"]["input_modalities"]
        and real.get("/props").json()["modalities"]["vision"]
    )


def test_frigate_measures_a_frame_with_one_token(real):
    Image.new("RGB", (320, 180), "gray").save(file := io.BytesIO(), "JPEG")
    frame = {
        "type": "image_url",
        "image_url": f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}",
    }

    def prompt_tokens(*more):
        messages = [{"role": "user", "content": [{"type": "text", "text": "."}, *more]}]
        answer = real.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 1})
        return answer.json()["usage"]["prompt_tokens"]

    assert 64 <= prompt_tokens(frame) - prompt_tokens() < 80


def test_home_assistant(real):
    assert real.get("/readyz").is_success
    for cap in ("max_tokens", "max_completion_tokens"):
        hello = real.post(
            "/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}], cap: 1}
        ).json()
        assert hello["usage"]["completion_tokens"] == 1 and hello["choices"][0]["finish_reason"] == "length"
    parts = [{"type": "text", "text": "Door:"}, image(CAT), {"type": "text", "text": ANIMAL}]
    messages = [{"role": "system", "content": "You watch a house."}, {"role": "user", "content": parts}]
    request = {"messages": messages, "max_completion_tokens": 30.0, "temperature": 0.2, "top_p": 0.9}
    assert (
        "cat"
        in real.post("/v1/chat/completions", json=request).json()["choices"][0]["message"]["content"].lower()
    )
    request = {
        "messages": [
            {"role": "user", "content": "Door:", "images": [bare(CAT)]},
            {"role": "user", "content": ANIMAL},
        ],
        "options": {"num_predict": 30, "num_ctx": 2048, "temperature": 0.2, "top_p": 0.9},
        **{
            "stream": False,
            "keep_alive": "5m",
            "think": False,
            "system": "Be brief.",
            "images": [],
            "prompt": [],
        },
    }
    assert "cat" in real.post("/api/chat", json=request).json()["message"]["content"].lower()


def test_llmii_names_no_model_and_puts_its_schema_elsewhere(real):
    schema = {
        "type": "object",
        "properties": {"Caption": {"type": "string"}},
        "required": ["Caption"],
        "additionalProperties": False,
    }
    request = {
        "messages": about(CAT, "Caption it."),
        "max_tokens": 60,
        "top_k": 0,
        "rep_pen": 1.1,
        "min_p": 0.05,
    }
    request |= {
        "response_format": {"type": "json_object", "schema": schema},
        "use_default_badwordsids": False,
    }
    answer = real.post("/v1/chat/completions", json=request).json()
    assert "cat" in json.loads(answer["choices"][0]["message"]["content"])["Caption"].lower()


def test_photoprism_finds_everything_in_the_last_line(real):
    lines = json_lines(real.post("/api/generate", json={"prompt": ANIMAL, "images": [bare(CAT)]}).text)
    assert "cat" in lines[-1]["response"].lower() and lines[-1]["done"]


def test_photoprism_shows_its_labels_by_example_and_may_ask_for_german(real):
    example = json.dumps({"labels": [{"name": "", "confidence": 0}]}, indent=2)
    prompt = f"List things with a confidence (0-1). Respond in German.\nUse this schema:\n{example}"
    request = {"prompt": prompt, "images": [bare(CAT)], "format": "json", "options": {"stop": ["\n\n"]}}
    answer = real.post("/api/generate", json=request).json()
    labels = json.loads(answer["response"])["labels"]
    assert labels and all(
        isinstance(label["name"], str) and 0 <= label["confidence"] <= 1 for label in labels
    )
    assert "only English" in answer["flb_edge"]["warning"]
    refused = real.post("/api/generate", json=request | {"prompt": "Beschreibe dieses Bild."})
    assert refused.status_code == 400 and "only English" in refused.json()["error"]


def test_the_ollama_client(real):
    client = ollama.Client(real.url, trust_env=False)
    assert client.list().models[0].model == "smolvlm-256m" and "vision" in client.show("llava").capabilities
    assert client.pull("llava").status == [*client.pull("llava", stream=True)][-1].status == "success"
    assert [(model.model, model.size_vram) for model in client.ps().models] == [("smolvlm-256m", 0)]
    assert client.generate("x").done_reason == "load"
    options = {"num_predict": 30, "repeat_penalty": 1.05, "presence_penalty": 0.3}
    whole = client.generate("x", "What is on the saucer?", images=[COFFEE], options=options, think=False)
    pieces = client.generate("x", "What is on the saucer?", images=[COFFEE], options=options, stream=True)
    assert "".join(piece.response for piece in pieces) == whole.response
    assert "spoon" in whole.response
    messages = [
        {"role": "user", "content": "Is it a photo?", "images": [CAT]},
        {"role": "assistant", "content": "Yes."},
        {"role": "user", "content": ANIMAL},
    ]
    assert (
        "cat" in "".join(piece.message.content for piece in client.chat("x", messages, stream=True)).lower()
    )
    assert isinstance(
        json.loads(client.chat("x", messages, format="json", options={"num_predict": 60}).message.content),
        dict,
    )
    with pytest.raises(ollama.ResponseError, match="not an image"):
        client.generate("x", "Hm?", images=[b"text"])


def test_stop_strings(gpt):
    request = {"model": "x", "messages": about(CAT, ANIMAL)}
    text = gpt.chat.completions.create(**request).choices[0].message.content
    for stop in (text[2:], text[:1]):
        chunks = gpt.chat.completions.create(**request, stop=[stop], stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text.partition(stop)[0]
    assert gpt.chat.completions.create(**request, stop=text[:1]).usage.completion_tokens == 1


def test_the_plain_endpoint_returns_what_the_command_prints(real, smolvlm):
    expected = json.loads(json.dumps(smolvlm.caption(CAT, length="short").as_json() | {"seconds": 0}))
    raw = real.post("/caption?length=short", content=CAT.read_bytes()).json()
    assert raw | {"seconds": 0} == {"file": "-", **expected}
    form = real.post(
        "/caption", files={"image": ("猫.png", CAT.read_bytes())}, data={"length": "short", "stream": "true"}
    )
    *pieces, whole = json_lines(form.text)
    assert (whole["file"], "".join(piece["text"] for piece in pieces)) == ("猫.png", expected["caption"])


@pytest.mark.parametrize("example", ["camera_loop", "own_llama", "openai_client"])
def test_the_examples(example, real, smolvlm_files):
    first = {
        "camera_loop": "smolvlm-256m",
        "own_llama": smolvlm_files.model.parent,
        "openai_client": real.url,
    }
    done = subprocess.run(
        [sys.executable, ROOT / f"examples/{example}.py", first[example], CAT], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "") and "cat" in done.stdout.lower()
