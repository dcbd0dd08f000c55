"""Generates a run's answers: several photos at a time, each encoded once for all of its arms."""

import hashlib
import json
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from flb_edge.decoding.interface import ImageContext, Program
from flb_edge.decoding.methods import plan_for
from flb_edge.errors import InputError, UsageError
from flb_edge.evaluation.arms import ABLATIONS, Answer, Arm
from flb_edge.evaluation.benchmark import Item
from flb_edge.evaluation.embeddings import EmbeddingStore
from flb_edge.evaluation.runs import Result, Run
from flb_edge.media.images import load_photo
from flb_edge.options import ADAPT_SETTINGS, MAX_SEED, UNTUNED, CaptionOptions, Profile
from flb_edge.runtime.session import Session
from flb_edge.store.gguf_files import ModelFiles
from flb_edge.store.storage import sha256


@dataclass(frozen=True)
class Experiment:
    benchmark: str
    items: Sequence[Item]
    arms: Sequence[Arm]
    seeds: Sequence[int]
    options: CaptionOptions  # its temperature is that of the sampled arms
    folder: Path
    embeddings: Path | None = None
    profile: Profile = UNTUNED

    @property
    def _adapts(self) -> bool:
        return any(arm.rule == "adapt" for arm in self.arms)

    def settings(self, files: ModelFiles) -> dict[str, Any]:
        """Everything that must stay the same within a run. Arms, seeds and photos may be added."""
        shared, paper = asdict(self.options), asdict(self.options.over(UNTUNED))
        shared |= {name: paper[name] for name in ("gamma", "lam", "beta", "schedule")}
        del shared["method"], shared["seed"], shared["confidence"], shared["max_chars"]
        if not self._adapts:
            shared = {name: value for name, value in shared.items() if name not in ADAPT_SETTINGS}
        if any(arm.rule == "grounded" for arm in self.arms):
            shared["profile"] = asdict(self.options.over(self.profile))
        weights = f"{sha256(files.model)[:16]}+{sha256(files.projector)[:16]}"
        return {"benchmark": self.benchmark, "model": files.name, "weights": weights, **shared}

    def check(self) -> None:
        """Refuse, before any work, what would fail half way."""
        if self.options.length and (raw_only := [arm for arm in self.arms if arm.rule in ABLATIONS]):
            raise UsageError(f"{raw_only[0].name} scores raw text only, so it takes no --length")
        if not self.options.temperature and any(arm.sampled for arm in self.arms):
            raise UsageError("a sampled arm needs a temperature above 0")
        if self._adapts and any(item.is_dialogue for item in self.items):
            raise UsageError("adapt writes captions only; it takes no part in a conversation")
        for arm in self.arms:
            arm.options(self.options)
        missing = [item.photo for item in self.items if not item.photo.is_file()]
        if missing:
            others = f", and so are {len(missing) - 1} more" if missing[1:] else ""
            raise InputError(f"the photo {missing[0]} is missing{others}; --photos names their folder")

    def trials(self) -> list[tuple[Arm, int]]:
        """Seeds change nothing for a greedy arm, unless it draws noise."""
        return [
            (arm, s) for arm in self.arms for s in (self.seeds if arm.sampled or arm.rule == "vcd" else [0])
        ]

    def results(self) -> list[Result]:
        """The saved results that this experiment asks for. The folder may hold more."""
        wanted = {(item.id, arm.name, seed) for item in self.items for arm, seed in self.trials()}
        return [r for r in Run(self.folder).results() if (r.id, r.arm, r.seed) in wanted]

    def remaining(self) -> list[tuple[Item, list[tuple[Arm, int]]]]:
        results = Run(self.folder).results()
        done = {(result.id, result.arm, result.seed) for result in results}
        sources = {result.id: result.source for result in results}
        work = []
        for item in self.items:
            if item.id in sources and sources[item.id] != _source(item):
                raise UsageError(
                    f"{self.folder} has another photo or question under id {item.id}; use another --out"
                )
            if trials := [
                (arm, seed) for arm, seed in self.trials() if (item.id, arm.name, seed) not in done
            ]:
                work.append((item, trials))
        return work

    def generate(self, session: Session) -> Generator[Result, None, None]:
        """Saves each result before yielding it."""
        from flb_edge.engine.scheduler import Task, run_tasks

        run = Run(self.folder)
        with session.exclusive():
            for arm in self.arms:
                model = session.ready_for(arm.options(self.options))
        if self.embeddings:
            model.prompts.projector.remember = EmbeddingStore(self.embeddings, session.files.projector)

        def tasks(item: Item, trials: list[tuple[Arm, int]]) -> list[Task[Result]]:
            context, source = model.open_image(load_photo(item.photo), self.options.detail), _source(item)
            tokens = self.options.max_tokens or plan_for(self.options).max_tokens
            tokens *= len(item.questions) if item.is_dialogue else 1
            return [
                Task(
                    context,
                    self._trial(context, item, source, arm, seed),
                    tokens,
                    arm.sequences,
                    arm.rule == "adapt",
                )
                for arm, seed in trials
            ]

        photos = (tasks(item, trials) for item, trials in self.remaining())
        with session.exclusive(), closing(run_tasks(model, photos)) as results:
            for _, result in results:
                if isinstance(result, InputError):
                    raise result
                run.save(result)
                yield result

    def _trial(self, context: ImageContext, item: Item, source: str, arm: Arm, seed: int) -> Program[Result]:
        answers: list[Answer] = []
        for turn, question in enumerate(item.questions):
            # Photos must not share random numbers, or their errors would not be independent.
            own_seed = int(_digest([item.id, seed, turn]), 16) % MAX_SEED
            prompt = self.options.prompt or (None if self.options.length else question)
            history = list(zip(item.questions, (a.text for a in answers), strict=False)) * item.is_dialogue
            options = arm.options(self.options, prompt=prompt, seed=own_seed)
            answers.append((yield from arm.answer(context, options, self.profile, history)))
        texts, tokens = [answer.text for answer in answers], sum(answer.tokens for answer in answers)
        stepped_down = any(answer.stepped_down for answer in answers)
        return Result(item.id, arm.name, seed, source, texts, tokens, answers[0].entropy, stepped_down)


def _source(item: Item) -> str:
    return _digest([sha256(item.photo), item.questions])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
