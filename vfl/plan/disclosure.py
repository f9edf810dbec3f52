"""Who learns what, in plain words."""

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from parties.net import Roster

EVERYONE = "Every party with data learns"
LIMITS = "Assumptions and limits"
BREAKS = (
    "If a run stops: which party stopped it, and the kind of fault, such as its own data or divergence, but "
    "never the error's text. On resuming, the last epoch that all have saved; the active party also learns "
    "which runs and epochs each of the others holds."
)
_UNSAID = "This level does not sum that up. Read the details."


class Topic(StrEnum):
    """The three lines that open a disclosure. Each says what leaks, and which setting closes it."""

    LABELS = "Labels"
    COLUMNS = "Partners' columns"
    CUSTOMERS = "List of customers"


@dataclass(frozen=True)
class Fact:
    heading: str  # a Topic, EVERYONE, LIMITS, or `learns(party)`
    text: str


def learns(party: str) -> str:
    return f'"{party}" learns'


def passives_learn(roster: Roster, *texts: str) -> list[Fact]:
    return [Fact(learns(name), text) for name in roster.passives for text in texts]


def active_learns(roster: Roster, *texts: str) -> list[Fact]:
    return [Fact(learns(roster.active), text) for text in texts]


def limits(*texts: str) -> list[Fact]:
    return [Fact(LIMITS, text) for text in texts]


def names(parties: Iterable[str]) -> str:
    *first, last = (f'"{name}"' for name in parties)
    return f"{', '.join(first)} and {last}" if first else last


def summary_text(summary: Mapping[str, str]) -> str:
    lines = (f"{topic}: {text}" for topic, text in summary.items())
    return "\n".join(_fill(line, "", "    ") for line in lines)


def _fill(text: str, first: str, rest: str) -> str:
    return textwrap.fill(text, 100, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


@dataclass(frozen=True, repr=False)
class Disclosure:
    """A statement of who learns what. Print it, or leave it as the last line of a notebook cell."""

    title: str
    sections: dict[str, list[str]]
    summary: dict[str, str] = field(default_factory=dict)  # by topic; empty in a model folder of format 1

    @classmethod
    def of(cls, title: str, facts: Iterable[Fact]) -> "Disclosure":
        sections: dict[str, list[str]] = {}
        for fact in sorted(dict.fromkeys(facts), key=lambda f: (f.heading != EVERYONE, f.heading == LIMITS)):
            sections.setdefault(fact.heading, []).append(fact.text)
        summary = {topic.value: " ".join(sections.pop(topic, [_UNSAID])) for topic in Topic}
        return cls(title, sections, summary)

    def extended(self, facts: Iterable[Fact]) -> "Disclosure":
        said = [Fact(topic, text) for topic, text in self.summary.items() if text != _UNSAID]
        said += [Fact(heading, text) for heading, texts in self.sections.items() for text in texts]
        return self.of(self.title, said + added) if (added := list(facts)) else self

    def to_json(self) -> dict[str, object]:
        return {"title": self.title, "summary": self.summary, "sections": self.sections}

    def __contains__(self, words: str) -> bool:
        return words in " ".join(str(self).split())

    def __repr__(self) -> str:
        lines = [self.title, *(["", summary_text(self.summary)] if self.summary else [])]
        for heading, texts in self.sections.items():
            lines += ["", f"{heading}:", *(_fill(text, "  - ", "    ") for text in texts)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        import jinja2  # only a notebook needs it, so no command waits for it

        templates = jinja2.Environment(loader=jinja2.PackageLoader("vfl.plan"), autoescape=True)
        return templates.get_template("disclosure.html").render(self.to_json())
