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

    def ask(self, question, view=None, history=()):
        return Branch(self, question, view)

    def logits(self, branch):
        logits = np.full(Vocabulary.size, -20, np.float32)
        step = len(branch.tokens)
        if step < len(self.script):
            logits[self.script[step]] = 10
        else:
            logits[self.encore[(step - len(self.script)) % len(self.encore)]] = 0
            logits[0] = 10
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
