"""A stand-in model that follows a script, for fast tests of the decoding methods."""

import itertools
import re

import numpy as np

from flb_edge.decoding.interface import Draw, Say, Together

END = "<end>"


class Vocabulary:
    size = 512
    end_tokens = [0]

    def __init__(self):
        self.pieces = [END]

    def is_end(self, token):
        return token == 0

    def encode(self, text):
        pieces = re.findall(rf"{END}|\n| ?\w+| ?[^\w\s]| ", text)
        self.pieces += [piece for piece in dict.fromkeys(pieces) if piece not in self.pieces]
        return [self.pieces.index(piece) for piece in pieces]

    encode_after = encode

    def decode(self, tokens):
        return "".join(self.pieces[token] for token in tokens if token)


class Branch:
    room = 10_000

    def __init__(self, image_context, question, view, tokens=()):
        self.image_context, self.question, self.view, self.tokens = (
            image_context,
            question,
            view,
            list(tokens),
        )
        image_context.open.add(self)

    def extend(self, tokens):
        self.tokens += tokens

    def fork(self):
        return Branch(self.image_context, self.question, self.view, self.tokens)

    def rewind(self, count):
        del self.tokens[len(self.tokens) - count :]

    def close(self):
        self.image_context.open.discard(self)


class ImageContext:
    """Says `text` and then ends. Forbidden to end, it says `encore`."""

    flat_color = None

    def __init__(self, text, encore=" Then more."):
        self.vocabulary = Vocabulary()
        self.script = self.vocabulary.encode(text)
        self.encore = self.vocabulary.encode(encore)
        self.open = set()
        self.answers = {}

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
                answer = self._answer(request)

    def _answer(self, request):
        if isinstance(request, Together):
            return [self._answer(each) for each in request.requests]
        rows = [self.logits(branch) for branch in request.branches]
        return int(np.argmax(request.adjust(rows))) if isinstance(request, Draw) else rows


class Talker(ImageContext):
    """Drafts `openings` in turn, and goes on with `later`.

    It denies what is `absent`, doubts what is `unsure`, and hesitates over the words in `shaky`.
    """

    def __init__(self, openings, later=(), absent=(), unsure=(), shaky=(), kind="object"):
        super().__init__("")
        self.openings, self.later = itertools.cycle(openings), "".join(f" {each}" for each in later)
        self.absent, self.unsure, self.shaky, self.kind = ("submarine", *absent), unsure, shaky, kind
        self.scripts, self.asked = {}, []

    def token(self, text):
        return self.vocabulary.encode(text)[0]

    def logits(self, branch):
        logits = np.full(Vocabulary.size, -20, np.float32)
        if thing := re.search(r"show any (.*)\?", branch.question):
            self.asked.append(thing[1])
            is_absent = any(re.fullmatch(rf"(\S+ )*{name}s?", thing[1]) for name in self.absent)
            no = 7 if is_absent else 2.5 if thing[1] in self.unsure else -5
            logits[[self.token(" Yes"), self.token(" No")]] = 0, no
        elif branch.question.startswith("What is a "):
            logits[self.token(f" {self.kind}")] = 0
        else:
            self._continue(branch, logits)
        return logits

    def _continue(self, branch, logits):
        if branch not in self.scripts:
            lead = self.vocabulary.decode(branch.tokens)
            text = self.later if lead.endswith((".", '"')) else f" {next(self.openings)}"
            self.scripts[branch] = branch.tokens + self.vocabulary.encode(text.removeprefix(lead))
        script, step = self.scripts[branch], len(branch.tokens)
        wanted = script[step] if step < len(script) else 0
        word = self.vocabulary.pieces[wanted].strip()
        if word in (",", "with", "and", "on", "near", "without", "."):
            logits[self.token(".")] = 8
        if word in self.shaky:
            logits[-40:] = 9.9
        logits[wanted] = 10
