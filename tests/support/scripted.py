"""A stand-in model that follows a script, for fast tests of the decoding methods."""

import re

import numpy as np

from flb_edge.decoding.steps import Draw, Say

END = "<end>"


class Vocabulary:
    size = 512
    end_tokens = [0]

    def __init__(self):
        self.pieces = [END]

    def encode(self, text):
        pieces = re.findall(rf"{END}|\n| ?\w+| ?[^\w\s]| ", text)
        self.pieces += [piece for piece in dict.fromkeys(pieces) if piece not in self.pieces]
        return [self.pieces.index(piece) for piece in pieces]

    encode_after = encode

    def decode(self, tokens):
        return "".join(self.pieces[token] for token in tokens if token)


class Branch:
    room = 10_000

    def __init__(self, scene, question, view, tokens=()):
        self.scene, self.question, self.view, self.tokens = scene, question, view, list(tokens)
        scene.open.add(self)

    def extend(self, tokens):
        self.tokens += tokens

    def fork(self):
        return Branch(self.scene, self.question, self.view, self.tokens)

    def rewind(self, count):
        del self.tokens[len(self.tokens) - count :]

    def close(self):
        self.scene.open.discard(self)


class Scene:
    """Says `text` and then ends. Forbidden to end, it says `encore`."""

    rewinds = True

    def __init__(self, text, encore=" Then more."):
        self.vocabulary = Vocabulary()
        self.script = self.vocabulary.encode(text)
        self.encore = self.vocabulary.encode(encore)
        self.open = set()
        self.confidences = {}

    def ask(self, question, view=None, history=()):
        return Branch(self, question, view)

    def logits(self, branch):
        logits = np.full(Vocabulary.size, -20, np.float32)
        step = len(branch.tokens)
        if step < len(self.script):
            logits[self.script[step]] = 10
        else:
            place = (step - len(self.script)) % len(self.encore)
            logits[self.encore[place]] = 0
            logits[0] = -20 if place else 10
        return logits

    def run(self, program):
        """The program's result, and the pieces that it said."""
        said, answer = [], None
        while True:
            try:
                request = program.send(answer)
            except StopIteration as end:
                assert not self.open
                return end.value, said
            if isinstance(request, Say):
                said.append(request.text)
                answer = None
            else:
                answer = [self.logits(branch) for branch in request.branches]
                if isinstance(request, Draw):
                    answer = int(np.argmax(request.adjust(answer)))


class Talker(Scene):
    """Has a short caption and sentences in order of preference, and denies whatever is `absent`."""

    def __init__(self, openings, sentences, absent=(), unsure=(), anchored=()):
        super().__init__("")
        self.openings, self.sentences = (
            [self.vocabulary.encode(f" {s}") for s in each] for each in (openings, sentences)
        )
        self.absent, self.unsure, self.anchored = ("submarine", *absent), unsure, anchored
        self.asked = []

    def token(self, text):
        return self.vocabulary.encode(text)[0]

    def logits(self, branch):
        logits = np.full(Vocabulary.size, -20, np.float32)
        if thing := re.search(r"see any (.*)\?", branch.question):
            self.asked.append(thing[1])
            no = 3 if thing[1].endswith(self.absent) else -1 if thing[1] in self.unsure else -5
            logits[[self.token(" Yes"), self.token(" No")]] = 0, no
        elif "a few sentences" in branch.question:
            logits[[self.token(f" {word}") for word in self.anchored if not branch.view]] = -10
            logits[0] = 0
        else:
            self._continue(branch, logits)
        return logits

    def _continue(self, branch, logits):
        stop = self.token(".")
        start = max((index + 1 for index, token in enumerate(branch.tokens) if token == stop), default=0)
        before, in_hand = self.vocabulary.decode(branch.tokens[:start]), branch.tokens[start:]
        is_short = "caption" in branch.question
        logits[0] = 20 if is_short and before else 0
        if in_hand:
            logits[stop] = 6
        for rank, tokens in reversed(list(enumerate(self.openings if is_short else self.sentences))):
            is_new = self.vocabulary.decode(tokens) not in before
            if is_new and tokens[: len(in_hand)] == in_hand and tokens != in_hand:
                logits[tokens[len(in_hand)]] = 10 - rank / 4
