"""The settings of a caption, checked when they are made."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict, get_args

from flb_edge.errors import UsageError, check_choice, check_count, check_range

Length = Literal["short", "medium", "long"]
Detail = Literal["low", "medium", "high"]
Method = Literal["grounded", "plain", "cutoff", "flb", "vcd", "icd", "m3id", "adapt"]
Schedule = Literal["increasing", "decreasing", "constant"]

MAX_SEED = 2**32 - 2  # llama.cpp reads the next value as "random"
MAX_TOKENS = 4096
# One of the five instructions that ICD's authors published.
ICD_DISTURBANCE = (
    "You are a confused objects detector to provide a fuzzy overview or impression of the image."
)
MAX_PROMPT_CHARACTERS = 100_000


def check_boost(gamma: float, lam: float, beta: float, schedule: Schedule) -> None:
    check_range("gamma", gamma, 0, 10)
    check_range("lambda", lam, 0, 100)
    check_range("beta", beta, 0, 1)
    check_choice("schedule", schedule, get_args(Schedule))


@dataclass(frozen=True)
class Profile:
    """The grounded method's settings for one model. The boost's defaults are the paper's."""

    gamma: float = 0.3
    lam: float = 0.05
    beta: float = 0.1
    schedule: Schedule = "increasing"
    confidence: float = 0.5  # the chance of being true that a claim needs
    opening_confidence: float = 0.5  # the same in the first sentence
    opening: bool = True  # whether that sentence is chosen among several drafts
    calibration: dict[str, float] = field(default_factory=dict)  # the weights of a claim's evidence
    # The log-odds of yes under which a thing in an answer is not there. Models are readier to see a person.
    absent_below: float = -1.5
    nobody_below: float = 0.0

    def __post_init__(self) -> None:
        check_boost(self.gamma, self.lam, self.beta, self.schedule)
        check_range("confidence", self.confidence, 0, 1)
        check_range("opening confidence", self.opening_confidence, 0, 1)


UNTUNED = Profile()
ADAPT_SETTINGS = ("steps", "beams", "learning_rate", "nhp_weight", "rerank", "with_flb", "evaluator")


@dataclass(frozen=True)
class CaptionOptions:
    prompt: str | None = None
    length: Length | None = None  # medium for a caption; an own prompt's answer may run to long
    max_tokens: int | None = None  # a cap; by default, enough for the length
    max_chars: int | None = None
    method: Method = "grounded"
    # Unset, these are the paper's values, or for grounded those of the model's profile.
    gamma: float | None = None
    lam: float | None = None
    beta: float | None = None
    schedule: Schedule | None = None
    confidence: float | None = None
    temperature: float = 0.0
    seed: int = 0
    detail: Detail = "low"
    alpha: float = 1.0  # VCD's and ICD's strength
    noise_step: int = 500  # VCD's
    disturbance: str = ICD_DISTURBANCE
    m3id_gate: float = 0.3  # M3ID acts while no token is this likely
    m3id_cap: float = 25.0  # on its weight, which would grow without bound
    # adapt's
    steps: int = 5
    beams: int = 5
    learning_rate: float = 5e-4
    nhp_weight: float = 1.0  # in the reward, beside SAS
    rerank: bool = False  # take the final beam with the best reward, not the likeliest
    with_flb: bool = False  # in the final search
    evaluator: str | None = None  # a file from `flb-edge train`

    def __post_init__(self) -> None:
        if self.prompt is not None and not self.prompt.strip():
            raise UsageError("the prompt is empty")
        if len(self.prompt or "") > MAX_PROMPT_CHARACTERS:
            raise UsageError(f"the prompt is too long: the limit is {MAX_PROMPT_CHARACTERS:,} characters")
        if self.length is not None:
            check_choice("length", self.length, get_args(Length))
        if self.max_tokens is not None:
            check_count("max tokens", self.max_tokens, 1, MAX_TOKENS)
        if self.max_chars is not None:
            check_count("max chars, less any prefix and suffix,", self.max_chars, 20, 10**6)
        check_choice("method", self.method, get_args(Method))
        check_choice("detail", self.detail, get_args(Detail))
        self.over(UNTUNED)
        check_range("temperature", self.temperature, 0, 5)
        check_count("seed", self.seed, 0, MAX_SEED)
        check_range("alpha", self.alpha, 0, 10)
        check_count("noise step", self.noise_step, 0, 999)
        check_range("M3ID gate", self.m3id_gate, 0, 1)
        check_range("M3ID cap", self.m3id_cap, 0, 10**6)
        check_count("steps", self.steps, 0, 100)
        check_count("beams", self.beams, 1, 16)
        check_range("learning rate", self.learning_rate, 0, 1)
        check_range("NHP weight", self.nhp_weight, 0, 100)
        if self.method == "adapt" and self.temperature:
            raise UsageError("adapt searches with beams, so it takes no temperature")
        if not 0 < len(self.disturbance.strip()) <= MAX_PROMPT_CHARACTERS:
            raise UsageError(f"the disturbance must have 1 to {MAX_PROMPT_CHARACTERS:,} characters")

    def over(self, profile: Profile) -> Profile:
        """`profile`, with whatever these options set themselves."""
        own = {name: getattr(self, name) for name in ("gamma", "lam", "beta", "schedule", "confidence")}
        profile = replace(profile, **{name: value for name, value in own.items() if value is not None})
        return replace(profile, opening_confidence=min(profile.opening_confidence, profile.confidence))


class CaptionKeywords(TypedDict, total=False):
    """CaptionOptions as keyword arguments, for type checkers."""

    prompt: str | None
    length: Length | None
    max_tokens: int | None
    max_chars: int | None
    method: Method
    gamma: float
    lam: float
    beta: float
    schedule: Schedule
    confidence: float
    temperature: float
    seed: int
    detail: Detail
    alpha: float
    noise_step: int
    disturbance: str
    m3id_gate: float
    m3id_cap: float
    steps: int
    beams: int
    learning_rate: float
    nhp_weight: float
    rerank: bool
    with_flb: bool
    evaluator: str | None
