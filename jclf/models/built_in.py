"""What jclf's own candidates say about themselves beyond the contract. `own` says it for any other."""

import copy
import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Array, Float

from jclf.errors import InputError
from jclf.models.candidate import Candidate
from jclf.models.settings import as_json, changed_fields, fields_of, require_choice
from jclf.training.examples import Encoded, Form, Labels, Probabilities, Shape
from jclf.training.identity import UNKNOWN
from jclf.training.scaling import SCALES


@dataclass(frozen=True, kw_only=True, repr=False)
class BuiltIn(Candidate):
    """All candidates have these settings, but a committee or a blend leaves the first two to its members.

    Attributes:
        scale: "auto", "standard", "minmax", "robust", "ramps" or "none".
        class_weight: "balanced", or a weight for some of the labels.
        features: For images, "pixels", or "pretrained" for what a pretrained network sees in them.
    """

    scale: str = "auto"
    class_weight: Any = None
    features: str = "pixels"

    identity: ClassVar[str] = ""
    """Once `identified`, that of any code in it. jclf's own code is covered by each record's `trainer`."""
    always_shown: ClassVar[tuple[str, ...]] = ()
    can_be_saved: ClassVar[bool] = True
    code_to_predict: ClassVar[str | None] = None
    """The setting that, if it is code, `load_model` must be given again."""

    def __post_init__(self) -> None:
        for name, value in fields_of(self).items():
            if isinstance(value, np.generic):
                object.__setattr__(self, name, value.item())
        require_choice(self, "scale", SCALES)
        require_choice(self, "features", ("pixels", "pretrained"))
        if isinstance(self.class_weight, Mapping | list | tuple):
            pairs = [(np.asarray(label).item(), weight) for label, weight in dict(self.class_weight).items()]
            if not all(isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf for _, weight in pairs):
                raise InputError(f"Class weights must be numbers above 0, not {self.class_weight!r}.")
            object.__setattr__(self, "class_weight", tuple((label, float(weight)) for label, weight in pairs))
        else:
            require_choice(self, "class_weight", (None, "balanced"))

    # Before training

    def identified(self, shape: Shape) -> Self:
        """An equal candidate that knows the `identity` of its code as that is now. A user's class is unknown."""
        return self._knowing(identity="" if type(self.as_given).__module__.startswith("jclf.") else UNKNOWN)

    def _knowing(self, **facts: Any) -> Self:
        known = copy.copy(self)
        vars(known).update(facts)
        return known

    def check(self, shape: Shape, train_rows: int) -> None:
        """Raise `InputError` if these settings cannot work on such data."""

    def resolved(self, shape: Shape) -> Self:
        """These settings with every default filled in for data of this shape."""
        return self

    @property
    def preparation(self) -> str:
        """What is done about blanks and extreme values before training.

        "plain" fills blanks with medians. "guarded" also pulls extreme values in, and adds indicators of
        blanks and codes. "robust" also squashes the numbers, and "ramps" adds ramps to that.
        "complete rows" leaves out the training rows that have a blank. "raw" does nothing at all.
        """
        return {"auto": "guarded", "robust": "robust", "ramps": "ramps"}.get(self.scale, "plain")

    @property
    def form(self) -> Form:
        return Form(self.preparation, self.features)

    def inputs(self, shape: Shape) -> int:
        """The most columns that its prepared rows have."""
        return shape.as_seen_by(self.features).inputs(self.preparation)

    def trains_on_host(self, shape: Shape) -> bool:
        """Whether it leaves an accelerator free for other jobs."""
        return False

    @property
    def parts(self) -> list[tuple["BuiltIn", int]]:
        """For a committee or a blend, the candidates and seeds whose probabilities it averages."""
        return []

    @property
    def singles(self) -> list[tuple["BuiltIn", int]]:
        """Its parts or, if it has none, itself with seed 0."""
        return self.parts or [(self, 0)]

    # After training

    def predict(self, params: Any, x: Encoded) -> tuple[Labels, Probabilities]:
        probabilities = self.probabilities(params, x)
        return probabilities.argmax(axis=1), probabilities

    def apply(self, params: Any, x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        """`probabilities` as a pure JAX function."""
        raise InputError(f"{self} is not written in JAX, so it cannot be differentiated or exported.")

    def apply_with_labels(self, params: Any, x: Float[Array, "rows features"]) -> tuple[Array, Array]:
        """`predict` as a pure JAX function."""
        probabilities = self.apply(params, x)
        return probabilities.argmax(axis=1), probabilities

    @property
    def holds_rows(self) -> bool:
        """Whether the training rows are among its parameters."""
        return any(part.holds_rows for part, _ in self.parts)

    @property
    def memorises(self) -> bool:
        """Whether it gets its training rows right by construction, so that doing so is no sign of overfitting."""
        return False

    # Its settings, and its names

    @property
    def as_given(self) -> Candidate:
        """The candidate as its user knows it."""
        return self

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        """Those that get a column in the table of runs: its own, before those that all models have."""
        own = fields_of(self)
        common = {name: own.pop(name) for name in ("scale", "class_weight", "features")}
        return own | common

    def with_settings(self, **changes: Any) -> Self:
        if unknown := changes.keys() - fields_of(self).keys():
            raise no_setting(self.kind, min(unknown), fields_of(self))
        return dataclasses.replace(self, **changes)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "settings": {name: as_json(value) for name, value in self.settings.items()}}

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(changed_fields(self, always=self.always_shown))})"

    @property
    def on_features(self) -> str:
        """For the end of a description."""
        return " on pretrained features" * (self.features == "pretrained")

    @property
    def plain_name(self) -> str:
        """What the report calls it: a few words, which may leave settings out."""
        return self.kind

    def _named(self, name: str, *details: str) -> str:
        on = " on pretrained features" if self.features == "pretrained" else " on ramps" * (self.scale == "ramps")
        return ", ".join(filter(None, [name + on, *details]))

    @property
    def brief(self) -> str:
        """Its label within that of a committee or a blend."""
        return repr(self)

    def in_words(self, shape: Shape) -> str:
        """What it is, for a reader who does not know jclf's names."""
        return f"a model of the kind {self.kind}"


def no_setting(kind: str, name: str, known: Any) -> InputError:
    return InputError(f"{kind} has no setting {name!r}. It has: {', '.join(known)}.")
