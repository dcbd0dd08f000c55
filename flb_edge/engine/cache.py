"""Many token sequences in one KV cache, with whatever they have in common computed once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import llama_cpp
from llama_cpp import Llama

from flb_edge.engine import compat
from flb_edge.engine.context import MAX_SEQUENCES, Context, Entry, Size
from flb_edge.engine.projector import ImageChunk
from flb_edge.engine.prompt import Head, count_cells, runs
from flb_edge.errors import FLBError

_HEADROOM = 512
_WORTH_A_SNAPSHOT = 4  # tokens; fewer are read again sooner than an extra pass is made


class SharedPrefix:
    """The start of a prompt, through its last picture. Its branches share it."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.cells = count_cells(head)
        self.sequence: int | None = None
        self.end = 0  # the position after it


@dataclass(eq=False)
class Branch:
    """`tokens` is what the branch should hold, and `held` what the cache has of it so far."""

    cache: "Cache"
    prefix: SharedPrefix
    tokens: list[int]
    sequence: int | None = None
    held: list[int] = field(default_factory=list)

    @property
    def room(self) -> int:
        return self.cache.limit - self.prefix.cells - len(self.tokens)

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens

    def rewind(self, count: int) -> None:
        del self.tokens[len(self.tokens) - count :]

    def fork(self) -> "Branch":
        return Branch(self.cache, self.prefix, self.tokens.copy())

    def close(self) -> None:
        self.cache.release(self)


class Cache:
    """Prefixes and branches keep their own contents, so the cache can be rebuilt at any time.

    A recurrent model's state can be copied but not cut short. Where its branches part or go back, the cache
    therefore reads up to that point once more and keeps a snapshot there, for as long as there is room.
    """

    def __init__(self, llama: Llama, limit: int, usual_size: Size) -> None:
        self.limit, self.usual_size = limit, usual_size  # `limit` is the most tokens in one branch
        self.checkpoint: Callable[[], None] = lambda: None  # called between steps, and may raise to stop
        self.after_encoding: Callable[[], None] = lambda: None  # a prompt's pictures, before any is read
        self._llama = llama
        self._is_recurrent = compat.is_recurrent(llama)
        self._window: int = llama_cpp.llama_model_n_swa(llama.model)  # 0 if every layer sees everything
        self._prefixes: list[SharedPrefix] = []
        self._branches: list[Branch] = []
        self._snapshots: list[Branch] = []  # some of the branches, least recently used first
        self._free: list[int] = []
        self._rebuild(self.usual_size)

    def release(self, owner: SharedPrefix | Branch) -> None:
        if isinstance(owner, SharedPrefix):
            for branch in [branch for branch in self._branches if branch.prefix is owner]:
                self.release(branch)
        self._reclaim()
        if owner.sequence is None:
            return
        if self.context.pointer is not None:
            self.context.truncate(owner.sequence, 0)
        self._free.append(owner.sequence)
        owner.sequence = None
        if isinstance(owner, SharedPrefix):
            self._prefixes.remove(owner)
        else:
            self._branches.remove(owner)
            if owner in self._snapshots:
                self._snapshots.remove(owner)

    def clear(self) -> None:
        """Whatever is needed again is read again."""
        self.context.clear()
        self._forget()

    def evaluate(self, branches: Sequence[Branch]) -> list[int]:
        """Bring the branches up to date. Returns each one's row among the context's logits."""
        if self._llama.model is None:  # while a stream was paused
            raise FLBError("the model is closed")
        try:
            self._reclaim()
            self._make_room(branches)
            for branch in branches:
                self._prefill(branch.prefix)
            if self._is_recurrent:
                self._take_snapshots(branches)
            for branch in branches:
                self._reuse(branch)
            if sum(len(branch.tokens) - len(branch.held) for branch in branches) > self.context.size.batch:
                self._decode(branches, but_last=True)  # only the last batch keeps its logits
            return self._decode(branches)
        except BaseException:
            self._forget()  # a failed or interrupted batch may be half in the cache
            raise

    def _reclaim(self) -> None:
        """An app may have used its Llama while a stream of ours was paused."""
        if self.context.pointer is not None and compat.reclaim(self._llama):
            self.clear()

    def _make_room(self, branches: Sequence[Branch]) -> None:
        cells, sequences = self._needs(branches)
        prefixes = {*self._prefixes, *(branch.prefix for branch in branches)}
        if sequences > MAX_SEQUENCES:
            raise FLBError(f"too much at once: {sequences} sequences, and the limit is {MAX_SEQUENCES}")
        chunks = (item for prefix in prefixes for item in prefix.head if isinstance(item, ImageChunk))
        unsplit = [chunk.cells for chunk in chunks if chunk.needs_one_batch]
        # Work that starts on an empty cache meets it as a new process would, so that results repeat exactly.
        size = self.context.size if self._prefixes else self.usual_size
        size = size.covering(Size(cells=0, sequences=0, batch=max(unsplit, default=0)))
        if cells > size.cells or sequences > size.sequences:
            roomy = Size(max(cells + _HEADROOM, cells * 3 // 2), min(2 * sequences, MAX_SEQUENCES))
            size = size.covering(roomy)
        if self._is_recurrent and not self._prefixes:
            size = size._replace(cells=2 * size.cells)  # for snapshots
        if size != self.context.size or self.context.pointer is None:
            self._rebuild(size)
        elif not self._prefixes:
            self.clear()
        self._drop_snapshots(size.cells - cells, size.sequences - sequences)

    def _needs(self, branches: Sequence[Branch]) -> tuple[int, int]:
        """The most cells and sequences that it takes to hold these too, without the snapshots."""
        live = {*self._branches, *branches} - {*self._snapshots}
        prefixes = {*self._prefixes, *(branch.prefix for branch in branches)}
        cells = sum(prefix.cells for prefix in prefixes) + sum(max(len(b.tokens), len(b.held)) for b in live)
        return cells, len(prefixes) + len(live)

    def _rebuild(self, size: Size) -> None:
        self.context = Context(self._llama, size)
        self._forget()

    def _forget(self) -> None:
        for prefix in self._prefixes:
            prefix.sequence = None
        for branch in self._branches:
            branch.sequence = None
        self._prefixes, self._branches, self._snapshots = [], [], []
        self._free = list(reversed(range(self.context.size.sequences)))

    def _prefill(self, prefix: SharedPrefix) -> None:
        if prefix.sequence is not None:
            return
        for chunk in prefix.head:
            if isinstance(chunk, ImageChunk):
                self.checkpoint()
                chunk.encode()
        self.after_encoding()
        source, shared = self._same_lead(prefix)
        prefix.sequence, prefix.end = self._free.pop(), shared
        self._prefixes.append(prefix)
        if source is not None:
            self.context.copy(source, prefix.sequence, shared)
        for run in runs(prefix.head[shared:]):
            if isinstance(run, ImageChunk):
                self.checkpoint()
                run.feed(self.context.pointer, prefix.sequence, prefix.end)
                prefix.end += run.positions
            else:
                entries = [Entry(token, prefix.end + i, [prefix.sequence]) for i, token in enumerate(run)]
                self.context.decode(entries, self.checkpoint)
                prefix.end += len(run)

    def _same_lead(self, prefix: SharedPrefix) -> tuple[int | None, int]:
        """A sequence that starts with the same text before its first picture, and that text's length."""
        lead = next(runs(prefix.head), None)
        if isinstance(lead, list) and not (self._is_recurrent or self._window):
            for other in self._prefixes:
                if other.head[: len(lead)] == tuple(lead):
                    return other.sequence, len(lead)
        return None, 0

    def _take_snapshots(self, branches: Sequence[Branch]) -> None:
        """One for each point at which a branch leaves what another has read, or is about to read."""
        points: dict[tuple[SharedPrefix, tuple[int, ...]], None] = {}
        for branch in branches:
            wanted = branch.tokens[:-1]
            if branch.sequence is not None and branch.held == wanted:
                continue
            others = [other.held for other in self._branches if other.prefix is branch.prefix]
            others += [b.tokens[:-1] for b in branches if b.prefix is branch.prefix and b is not branch]
            shared = max((_common_start(other, wanted) for other in others), key=len, default=[])
            if len(shared) - len(self._best_source(branch, wanted)[1]) >= _WORTH_A_SNAPSHOT:
                points[branch.prefix, tuple(shared)] = None
        if not points:
            return
        cells, sequences = self._needs(branches)
        cells, sequences = self.context.size.cells - cells, self.context.size.sequences - sequences
        taken = []
        for prefix, tokens in points:
            if len(tokens) <= cells and sequences:
                cells, sequences = cells - len(tokens), sequences - 1
                self._drop_snapshots(cells, sequences)
                taken.append(Branch(self, prefix, [*tokens, 0]))  # its last token is never run
                self._reuse(taken[-1])
        self._decode(taken, but_last=True)
        self._snapshots += taken

    def _drop_snapshots(self, cells: int, sequences: int) -> None:
        """Until the rest fit in this much room."""
        while len(self._snapshots) > sequences or sum(len(each.held) for each in self._snapshots) > cells:
            self.release(self._snapshots[0])

    def _best_source(self, branch: Branch, wanted: list[int]) -> tuple[SharedPrefix | Branch, list[int]]:
        """The longest beginning of `wanted` that the cache can go on from, and who holds it."""
        source: SharedPrefix | Branch = branch.prefix
        kept: list[int] = []
        for other in self._branches:
            if other.prefix is branch.prefix:
                common = _common_start(other.held, wanted)
                if len(common) + (other is branch) > len(kept) and self._can_cut(other, len(common)):
                    source, kept = other, common
        return source, kept

    def _can_cut(self, branch: Branch, length: int) -> bool:
        if length == len(branch.held):
            return True
        if self._window and not self._is_recurrent:  # llama.cpp writes over what a sliding window has passed
            memory = llama_cpp.llama_get_memory(self.context.pointer)
            earliest: int = llama_cpp.llama_memory_seq_pos_min(memory, branch.sequence)
            return earliest <= max(0, branch.prefix.end + length - self._window)
        return not self._is_recurrent

    def _reuse(self, branch: Branch) -> None:
        """Start from the longest beginning that the cache holds, the branch's own or a sibling's."""
        wanted = branch.tokens[:-1]  # the last token is always run, for its logits
        if branch.sequence is not None and branch.held == wanted:
            return
        holder, kept = self._best_source(branch, wanted)
        self._snapshots.sort(key=lambda snapshot: snapshot is holder)
        source = holder.sequence
        if branch.sequence is None:
            branch.sequence = self._free.pop()
            self._branches.append(branch)
        assert source is not None
        if source == branch.sequence:
            self.context.truncate(source, branch.prefix.end + len(kept))
        else:
            self.context.copy(source, branch.sequence, branch.prefix.end + len(kept))
        branch.held = kept

    def _decode(self, branches: Sequence[Branch], but_last: bool = False) -> list[int]:
        """One batch, in which a token that several branches share appears once."""
        entries: list[Entry] = []
        row_of: dict[object, int] = {}
        rows = []
        for branch in branches:
            assert branch.sequence is not None
            start, end = len(branch.held), len(branch.tokens) - but_last
            parent: object = branch if self._is_recurrent else (branch.prefix, *branch.held)
            row = -1
            for index in range(start, end):
                parent = row = row_of.setdefault((parent, branch.tokens[index]), len(entries))
                if row == len(entries):
                    entries.append(Entry(branch.tokens[index], branch.prefix.end + index, []))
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
