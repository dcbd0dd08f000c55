import gc
import json
import signal
import weakref
from contextlib import closing
from functools import partial
from itertools import islice

import gguf
import numpy as np
import pytest
from llama_cpp import Llama, LlamaGrammar, LlamaRAMCache, LogitsProcessorList
from llama_cpp.llama_chat_format import Llava15ChatHandler

from flb_edge import FirstLogitBoost, FLBChatHandler, FLBError, load_image
from flb_edge.engine.projector import Projector
from tests.support.helpers import CAT, COFFEE, about, cli, data_url, kl, noting, read, serving


@pytest.fixture
def open_llama(tiny_pair):
    opened = []

    def open_one(**settings):
        handler = FLBChatHandler(clip_model_path=str(tiny_pair[1]), **settings)
        opened.append(
            Llama(str(tiny_pair[0]), chat_handler=handler, n_threads=1, n_threads_batch=1, verbose=False)
        )
        return opened[-1]

    yield open_one
    for llama in opened:
        llama.close()


@pytest.fixture
def llama(open_llama):
    return open_llama(gamma=1, lam=0.5)


def say(llama, photo=CAT, **settings):
    completion = llama.create_chat_completion(about(photo), **{"max_tokens": 16} | settings)
    return completion["choices"][0]["message"]["content"]


def streamed(chunks):
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)


def spy(log):
    return LogitsProcessorList([lambda ids, scores: log.append(np.array(scores)) or scores])


def test_it_is_a_llava_handler(llama):
    assert isinstance(llama.chat_handler, Llava15ChatHandler)


def test_each_token_follows_the_papers_rule(llama, open_llama):
    steps = []
    text = say(llama, logits_processor=spy(steps))
    boost = FirstLogitBoost(gamma=1, lam=0.5)
    tokens = [int(boost.apply(logits, steps[0], t).argmax()) for t, logits in enumerate(steps)]
    assert text == llama.detokenize(tokens).decode() != say(open_llama(gamma=0))


def test_a_stream_gives_the_same_text_even_if_it_is_read_late(llama):
    first, second = (
        llama.create_chat_completion(about(p), max_tokens=16, stream=True) for p in (CAT, COFFEE)
    )
    assert (streamed(first), streamed(second)) == (say(llama, CAT), say(llama, COFFEE))


def test_a_paused_stream_and_the_llamas_other_calls_leave_each_other_alone(llama, open_llama):
    def plain(llama):
        return llama.create_completion("a cat", max_tokens=8, temperature=0)["choices"][0]["text"]

    cat, coffee, text = say(llama, CAT), say(llama, COFFEE), plain(open_llama())
    stream, abandoned = (llama.create_chat_completion(about(CAT), max_tokens=16, stream=True) for _ in "12")
    start = streamed(islice(stream, 4))
    assert (say(llama, COFFEE), plain(llama)) == (coffee, text)
    assert start + streamed(stream) == cat
    next(abandoned), plain(llama), abandoned.close()
    del abandoned
    assert plain(llama) == text and llama.n_ctx() == 512


def test_the_handler_does_not_keep_a_dropped_llama_alive(tiny_pair):
    handler = FLBChatHandler(tiny_pair[1])
    llama = Llama(str(tiny_pair[0]), chat_handler=handler, n_threads=1, n_threads_batch=1, verbose=False)
    say(llama)
    alive = weakref.ref(llama)
    del llama
    gc.collect()
    assert alive() is None


def test_an_image_is_encoded_once_for_all_turns(llama, monkeypatch):
    encode, encoded = Projector.encode, []
    monkeypatch.setattr(Projector, "encode", lambda *arguments: encoded.append(1) or encode(*arguments))
    earlier = [*about(CAT), {"role": "assistant", "content": say(llama)}]
    llama.create_chat_completion([*earlier, {"role": "user", "content": "More."}], max_tokens=2)
    assert len(encoded) == 1


@pytest.mark.parametrize("command", ["caption", "chat"])
def test_the_commands_go_through_the_handler_and_the_hook(tiny_model, monkeypatch, command):
    generate, init_sampler, met = FLBChatHandler.generate, Llama._init_sampler, []

    def watched(llama, logits_processor, **settings):
        hook = LogitsProcessorList([*logits_processor, lambda ids, scores: met.append("hook") or scores])
        return init_sampler(llama, logits_processor=hook, **settings)

    monkeypatch.setattr(FLBChatHandler, "generate", lambda *a: met.append("handler") or generate(*a))
    monkeypatch.setattr(Llama, "_init_sampler", watched)
    assert cli(command, CAT, "--model", tiny_model, "--max-tokens", 8, input="What?\n").exit_code == 0
    assert met[:2] == ["handler", "hook"]


def test_an_own_llama_gets_the_captioners_checked_caption(smolvlm, smolvlm_files):
    handler = FLBChatHandler(smolvlm_files.projector, method="grounded", length="short")
    threads = smolvlm._session.model.llama.n_threads
    settings = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True, "verbose": False}
    with closing(Llama(str(smolvlm_files.model), chat_handler=handler, **settings)) as llama:
        handler.model_for(
            llama
        ).prompts.projector.remember = smolvlm._session.model.prompts.projector.remember
        answer = llama.create_chat_completion(about(CAT, "Describe this image."))
    caption = smolvlm.caption(CAT, length="short")
    assert answer["choices"][0]["message"]["content"] == caption.text
    assert answer["flb_edge"]["method"] == "grounded"
    assert (
        [found["name"] for found in answer["flb_edge"]["objects"]] == [o.name for o in caption.objects] != []
    )


def test_stops_limits_and_sampler_settings_are_honoured(llama):
    text = say(llama)
    stop = text[len(text) // 2 :][:4]
    cut = llama.create_chat_completion(about(CAT), stop=stop)
    assert cut["choices"][0]["message"]["content"] == text[: text.index(stop)]
    assert cut["choices"][0]["finish_reason"] == "stop" and cut["usage"]["completion_tokens"] < 16
    assert llama.create_chat_completion(about(CAT), max_tokens=2)["choices"][0]["finish_reason"] == "length"
    assert say(llama, temperature=5, top_k=1) == text != say(llama, temperature=5)
    with pytest.raises(FLBError, match="no logprobs"):
        say(llama, logprobs=True, top_logprobs=2)


def test_one_image_never_answers_for_another_even_with_a_prompt_cache(llama, open_llama):
    llama.set_cache(LlamaRAMCache())
    fresh = [say(open_llama(gamma=1, lam=0.5), photo) for photo in (CAT, COFFEE)]
    assert fresh[0] != fresh[1]
    assert [say(llama, photo) for photo in (CAT, COFFEE, CAT, COFFEE)] == fresh * 2


def test_the_default_is_greedy_and_a_seed_repeats(llama):
    assert say(llama, seed=1) == say(llama, seed=2) == say(llama, temperature=0)
    assert (
        say(llama, temperature=1, seed=1)
        == say(llama, temperature=1, seed=1)
        != say(llama, temperature=1, seed=2)
    )


def test_temperature_one_has_no_hidden_filter(open_llama):
    llama = open_llama(gamma=0, beta=0)

    def one_common_and_many_rare(ids, scores):  # top-k, top-p or min-p would each remove the rare ones
        chances = np.zeros_like(scores)
        chances[4 + 33 : 4 + 127] = 1
        chances[4 + ord("a")] = 94
        return np.log(chances + 1e-30)

    text = say(
        llama, temperature=1, max_tokens=200, logits_processor=LogitsProcessorList([one_common_and_many_rare])
    )
    assert 80 < text.count("a") < 120 and len(set(text)) > 50


def test_logit_bias_applies_and_keeps_the_boost(llama, open_llama):
    assert say(llama, logit_bias={0: 0.0}) == say(llama) != say(open_llama(gamma=0))
    word = say(llama).split()[0].strip(".")
    banned = next(t for t in range(llama.n_vocab()) if llama.detokenize([t]) == f" {word}".encode())
    processors = spy([])
    assert (
        word
        not in say(llama, logit_bias={banned: -100}, logits_processor=processors).replace(".", " ").split()
    )
    assert len(processors) == 1


def test_a_grammar_that_forbids_every_plausible_token_is_obeyed(llama):
    assert say(llama, grammar=LlamaGrammar.from_string('root ::= "XYZ"')) == "XYZ"


def test_a_grammar_that_does_not_compile_is_refused(llama):
    with pytest.raises(FLBError, match="does not compile"):
        say(llama, grammar=LlamaGrammar.from_string("root ::= missing"))


def test_json_schema_and_forced_tools(llama):
    schema = {"type": "object", "properties": {"pet": {"enum": ["cat", "dog"]}}, "required": ["pet"]}
    answer = say(llama, max_tokens=60, response_format={"type": "json_object", "schema": schema})
    assert json.loads(answer)["pet"] in ("cat", "dog")
    tool = {"type": "function", "function": {"name": "note", "parameters": schema}}
    call = llama.create_chat_completion(about(CAT), tools=[tool], tool_choice=tool, max_tokens=60)
    assert call["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == answer


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)],
)
def test_errors_and_ctrl_c_in_the_hook_reach_the_caller(llama, monkeypatch, capfd, stream, fault, raised):
    before, apply = say(llama), FirstLogitBoost.apply
    with monkeypatch.context() as patch, pytest.raises(raised):
        patch.setattr(FirstLogitBoost, "apply", lambda *a: (a[-1] == 3 and fault(), apply(*a))[1])
        list(llama.create_chat_completion(about(CAT), max_tokens=16, stream=stream))
    assert say(llama) == before
    assert capfd.readouterr() == ("", "")


def test_no_link_or_path_is_opened(llama):
    requests = []
    with serving(noting(requests)) as url:
        for target in (f"{url}/cat.png", CAT.as_uri(), str(CAT)):
            with pytest.raises(FLBError, match="never opened"):
                llama.create_chat_completion(
                    [{"role": "user", "content": [{"type": "image_url", "image_url": target}]}]
                )
    assert not requests


def test_text_only_and_several_images_and_too_many(llama):
    def tokens(count):
        parts = [{"type": "image_url", "image_url": data_url(CAT)}] * count + [{"type": "text", "text": "Hi"}]
        return llama.create_chat_completion([{"role": "user", "content": parts}], max_tokens=2)["usage"][
            "prompt_tokens"
        ]

    assert tokens(2) - tokens(1) >= 16 <= tokens(1) - tokens(0)
    with pytest.raises(FLBError, match="too long"):
        tokens(30)


def test_a_stock_llama_and_the_batched_loop_see_the_same_logits(smolvlm, smolvlm_files):
    handler, steps = FLBChatHandler(smolvlm_files.projector), []
    llama = Llama(
        str(smolvlm_files.model), chat_handler=handler, verbose=False, n_threads=1, n_threads_batch=1
    )
    handler.model_for(llama).prompts.projector.remember = smolvlm._session.model.prompts.projector.remember
    assert "cat" in say(llama, max_tokens=24, logits_processor=spy(steps)).lower()
    llama.close()
    image_context = smolvlm._session.model.open_image(load_image(CAT), "low")
    branches = [image_context.ask(question) for question in ("What colour is it?", "Describe.", "Describe.")]
    branches[2].extend([int(steps[0].argmax())])
    other, first, second = read(smolvlm._session.model, *branches)
    image_context.close()
    assert kl(steps[0], first) < 0.02 and kl(steps[1], second) < 0.02
    assert kl(steps[0], other) > 0.5


def test_the_swapped_context_keeps_the_apps_lora_and_its_logits(tiny_pair, tmp_path):
    writer, random = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    for name, shape in (("a", (4, 64)), ("b", (64, 4))):
        writer.add_tensor(f"blk.1.attn_v.weight.lora_{name}", random.standard_normal(shape, np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()

    def before_and_after(**settings):
        settings |= {"chat_handler": FLBChatHandler(tiny_pair[1]), "n_threads": 1, "n_threads_batch": 1}
        with closing(Llama(str(tiny_pair[0]), logits_all=True, verbose=False, **settings)) as llama:
            plain = partial(llama.create_completion, "a cat " * 30, max_tokens=8, temperature=0)
            return plain()["choices"], say(llama), plain()["choices"]

    before, said, after = before_and_after(lora_path=str(tmp_path / "lora.gguf"))
    assert before == after and said != before_and_after()[1]
