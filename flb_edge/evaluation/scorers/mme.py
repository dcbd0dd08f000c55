"""MME (Fu et al., 2023): a folder with one tab-separated file for each task, and two questions a photo."""

from collections.abc import Sequence
from pathlib import Path

from flb_edge.errors import InputError
from flb_edge.evaluation.benchmark import Benchmark, Item, Sources, Tally, Totals, Values, ratio
from flb_edge.evaluation.records import read_text

_COGNITION = {"commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning"}
_HALLUCINATION = {"existence", "count", "position", "color"}


class Mme(Benchmark):
    max_tokens = 8

    def __init__(self, sources: Sources) -> None:
        self._lines = _read_tasks(sources.labels[0])
        self._tasks = list(dict.fromkeys(id.partition("/")[0] for id in self._lines))
        self.titles = {name: name for name in (*self._tasks, *self._groups())}
        self.items = []
        for id, lines in self._lines.items():
            task, _, image = id.partition("/")
            folder = (sources.photos or sources.labels[0]) / task
            folder = folder / "images" if (folder / "images").is_dir() else folder
            self.items.append(Item(id, folder / image, tuple(line[1] for line in lines)))

    def tally(self, id: str, answers: Sequence[str]) -> Tally:
        right = [
            choice(answer) == line[2].lower() for line, answer in zip(self._lines[id], answers, strict=True)
        ]
        task = id.partition("/")[0]
        return {f"{task} photos": 1, f"{task} points": sum(right) / 2 + all(right)}

    def metrics(self, totals: Totals) -> dict[str, Values]:
        scores = {t: ratio(totals[f"{t} points"], totals[f"{t} photos"]) for t in self._tasks}
        return scores | {
            name: sum((scores[t] for t in tasks[1:]), scores[tasks[0]])
            for name, tasks in self._groups().items()
        }

    def read_answers(self, path: Path) -> dict[str, list[str]]:
        answers = {}
        for id, lines in _read_tasks(path).items():
            given = {line[1]: line[3] for line in lines if line[3:]}
            questions = [line[1] for line in self._lines.get(id, [])]
            if not questions or not given.keys() >= set(questions):
                raise InputError(
                    f"{path}: {id} is not among the questions, or lacks an answer in the fourth column"
                )
            answers[id] = [given[question] for question in questions]
        return answers

    def _groups(self) -> dict[str, list[str]]:
        groups = {
            "hallucination": [task for task in self._tasks if task in _HALLUCINATION],
            "perception": [task for task in self._tasks if task not in _COGNITION],
            "cognition": [task for task in self._tasks if task in _COGNITION],
        }
        return {name: tasks for name, tasks in groups.items() if tasks}


def choice(answer: str) -> str | None:
    return next((word for word in ("yes", "no") if word in answer.strip().lower()[:4]), None)


def _read_tasks(path: Path) -> dict[str, list[list[str]]]:
    """task/image -> its lines of image, question, truth and perhaps an answer."""
    lines: dict[str, list[list[str]]] = {}
    for file in sorted(path.glob("[!.]*.txt")) if path.is_dir() else [path]:
        for number, line in enumerate(read_text(file).split("\n"), 1):
            cells = [cell.strip() for cell in line.split("\t")]
            if not any(cells):
                continue
            if len(cells) < 3 or cells[2].lower() not in ("yes", "no"):
                raise InputError(
                    f"{file}, line {number}: expected an image, a question and Yes or No, with tabs between"
                )
            lines.setdefault(f"{file.stem}/{cells[0]}", []).append(cells)
    if not lines:
        raise InputError(f"{path} holds no MME task files")
    if odd := [id for id, pair in lines.items() if len(pair) != 2]:
        raise InputError(f"{path}: {odd[0]} has {len(lines[odd[0]])} questions, and MME asks two")
    return lines
