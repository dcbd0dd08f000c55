"""Many token sequences in one KV cache, with whatever they have in common computed once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from llama_cpp import Llama

from flb_edge.engine.context import MAX_SEQUENCES, Context, Entry, Size
from flb_edge.engine.projector import Patch
from flb_edge.engine.prompt import Head, Prompt, count_cells, runs
from flb_edge.errors import FLBError

MAX_CONTEXT = 8192
_HEADROOM = 512


class Stem:
    """The start of a prompt, through its last picture. Branches grow from it."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.cells = count_cells(head)
        self.sequence: int | None = None
        self.end = 0  # the position after it


@dataclass(eq=False)
class Branch:
    """`tokens` is what the branch should hold, and `held` what the cache has of it so far."""

    cache: "Cache"
    stem: Stem
    tokens: list[int]
    sequence: int | None = None
    held: list[int] = field(default_factory=list)

    @property
    def room(self) -> int:
        return self.cache.limit - self.stem.cells - len(self.tokens)

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens

    def rewind(self, count: int) -> None:
        del self.tokens[len(self.tokens) - count :]

    def fork(self) -> "Branch":
        return Branch(self.cache, self.stem, self.tokens.copy())

    def close(self) -> None:
        self.cache.release(self)


class Cache:
    """Stems and branches keep their own contents, so the cache can be rebuilt at any time."""

    def __init__(self, llama: Llama) -> None:
        self.limit = min(MAX_CONTEXT, llama._model.n_ctx_train())
        self.rewinds = not (llama._is_recurrent or llama._is_hybrid)
        self.usual_size = Size()
        self.checkpoint: Callable[[], None] = lambda: None  # called between steps, and may raise to stop
        self._llama = llama
        self._stems: list[Stem] = []
        self._branches: list[Branch] = []
        self._free: list[int] = []
        self._rebuild(self.usual_size)

    def sprout(self, stem: Stem, prompt: Prompt) -> Branch:
        prompt.room_in(self.limit)
        return Branch(self, stem, prompt.tail.copy())

    def release(self, owner: Stem | Branch) -> None:
        if isinstance(owner, Stem):
            for branch in [branch for branch in self._branches if branch.stem is owner]:
                self.release(branch)
        if owner.sequence is None:
            return
        if self.context.pointer is not None:
            self.context.truncate(owner.sequence, 0)
        self._free.append(owner.sequence)
        owner.sequence = None
        if isinstance(owner, Stem):
            self._stems.remove(owner)
        else:
            self._branches.remove(owner)

    def evaluate(self, branches: Sequence[Branch]) -> list[int]:
        """Bring the branches up to date. Returns each one's row among the context's logits."""
        if self._llama.model is None:  # while a stream was paused
            raise FLBError("the model is closed")
        try:
            self._make_room(branches)
            for branch in branches:
                self._plant(branch.stem)
                self._reuse(branch)
            if sum(len(branch.tokens) - len(branch.held) for branch in branches) > self.context.size.batch:
                self._decode(branches, but_last=True)  # only the last batch keeps its logits
            return self._decode(branches)
        except BaseException:
            self._forget()  # a failed or interrupted batch may be half in the cache
            raise

    def _make_room(self, branches: Sequence[Branch]) -> None:
        live = {*self._branches, *branches}
        stems = {*self._stems, *(branch.stem for branch in branches)}
        cells = sum(stem.cells for stem in stems) + sum(max(len(b.tokens), len(b.held)) for b in live)
        sequences = len(stems) + len(live)
        if sequences > MAX_SEQUENCES:
            raise FLBError(f"too much at once: {sequences} sequences, and the limit is {MAX_SEQUENCES}")
        unsplit = [p.cells for stem in stems for p in stem.head if isinstance(p, Patch) and p.needs_one_batch]
        # Work that starts on an empty cache meets it as a new process would, so that results repeat exactly.
        size = self.context.size if self._stems else self.usual_size
        size = size.covering(Size(cells=0, sequences=0, batch=max(unsplit, default=0)))
        if cells > size.cells or sequences > size.sequences:
            roomy = Size(max(cells + _HEADROOM, cells * 3 // 2), min(2 * sequences, MAX_SEQUENCES))
            size = size.covering(roomy)
        if size != self.context.size or self.context.pointer is None:
            self._rebuild(size)
        elif not self._stems:
            self.context.clear()
            self._forget()

    def _rebuild(self, size: Size) -> None:
        self.context = Context(self._llama, size)
        self._forget()

    def _forget(self) -> None:
        for stem in self._stems:
            stem.sequence = None
        for branch in self._branches:
            branch.sequence = None
        self._stems, self._branches = [], []
        self._free = list(reversed(range(self.context.size.sequences)))

    def _plant(self, stem: Stem) -> None:
        if stem.sequence is not None:
            return
        stem.sequence, stem.end = self._free.pop(), 0
        self._stems.append(stem)
        for run in runs(stem.head):
            if isinstance(run, Patch):
                self.checkpoint()
                run.feed(self.context.pointer, stem.sequence, stem.end)
                stem.end += run.positions
            else:
                entries = [Entry(token, stem.end + i, [stem.sequence]) for i, token in enumerate(run)]
                self.context.decode(entries, self.checkpoint)
                stem.end += len(run)

    def _reuse(self, branch: Branch) -> None:
        """Start from the longest beginning that the cache holds, the branch's own or a sibling's."""
        wanted = branch.tokens[:-1]  # the last token is always run, for its logits
        if branch.sequence is not None and branch.held == wanted:
            return
        source, kept = branch.stem.sequence, list[int]()
        for other in self._branches:
            if other.stem is branch.stem:
                common = _common_start(other.held, wanted)
                # A recurrent state cannot be cut short.
                if (self.rewinds or common == other.held) and len(common) + (other is branch) > len(kept):
                    source, kept = other.sequence, common
        if branch.sequence is None:
            branch.sequence = self._free.pop()
            self._branches.append(branch)
        assert source is not None
        if source == branch.sequence:
            self.context.truncate(source, branch.stem.end + len(kept))
        else:
            self.context.copy(source, branch.sequence, branch.stem.end + len(kept))
        branch.held = kept

    def _decode(self, branches: Sequence[Branch], but_last: bool = False) -> list[int]:
        """One batch, in which a token that several branches share appears once."""
        entries: list[Entry] = []
        row_of: dict[object, int] = {}
        rows = []
        for branch in branches:
            assert branch.sequence is not None
            start, end = len(branch.held), len(branch.tokens) - but_last
            parent: object = (branch.stem, *branch.held) if self.rewinds else branch
            row = -1
            for index in range(start, end):
                parent = row = row_of.setdefault((parent, branch.tokens[index]), len(entries))
                if row == len(entries):
                    entries.append(Entry(branch.tokens[index], branch.stem.end + index, []))
                entries[row].sequences.append(branch.sequence)
            if not but_last:
                entries[row] = entries[row]._replace(wants_logits=True)
            rows.append(row)
            branch.held = branch.tokens[:end]
        self.context.decode(entries, self.checkpoint)
        return rows


def _common_start(first: list[int], second: list[int]) -> list[int]:
    return [
        token for token, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    ]
