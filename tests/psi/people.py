"""Seeded pairs of tables of made-up people, with the troubles that linkage meets. `who` is the truth."""

import numpy as np
import pandas as pd

SYLLABLES = "an bel cor da el fin gar ha is jo ka lin mar ne ol per ra si tor ul vi wen".split()  # noqa: SIM905
SURNAMES, GIVEN = "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林", "伟芳娜敏静丽强磊军洋勇艳杰娟涛明超秀霞平刚桂英华"
COLUMNS = ["first", "last", "born", "street", "city"]
RELATIVES = {"relative": ["first", "born"], "twin": ["first"], "junior": ["born"]}


def people(rng, count, chinese=False):
    def draw(pool):
        """Some names are far more common than others."""
        weights = 1 / (np.arange(len(pool)) + 5)
        return rng.choice(pool, count, p=weights / weights.sum())

    def names(size, syllables):
        return ["".join(rng.choice(SYLLABLES, rng.choice(syllables))).title() for _ in range(size)]

    given = ["".join(rng.choice(list(GIVEN), rng.choice([1, 2, 2]))) for _ in range(500)]
    days = np.datetime64("1945-01-01") + rng.integers(0, 20_000, count)
    roads = draw(names(600, [2, 3]))
    return pd.DataFrame(
        {
            "who": range(count),
            "first": draw(given if chinese else names(400, [2, 2, 3])),
            "last": draw(list(SURNAMES) if chinese else names(1500, [2, 3])),
            "born": days.astype(str),
            "street": [f"{rng.integers(1, 200)} {road} Street" for road in roads],
            "city": draw(names(30, [3, 4])),
        },
        dtype=object,
    )


def mistype(rng, text):
    at = rng.choice([at for at, each in enumerate(text) if each.isalnum()])
    if text[at].isdigit():
        return text[:at] + str(rng.integers(10)) + text[at + 1 :]
    letter, before, after = rng.choice(list("abcdeilmnorst")), text[:at], text[at + 1 :]
    swapped = before + after[:1] + text[at] + after[1:]
    return str(rng.choice([before + after, before + letter + after, before + letter + text[at:], swapped]))


def tables(seed=0, common=300, alone=300, *, kin=(), typos=0.0, moved=0.0, blank=0.0, chinese=False):
    """`common` people are in both tables, and `alone` more in each. With `kin`, those share households."""
    rng = np.random.default_rng(seed)
    everyone = people(rng, 2 * (common + alone), chinese)
    a = everyone[: common + alone].copy()
    b = pd.concat([a[:common], everyone[common + alone :][:alone]], ignore_index=True)
    for row in range(common, common + alone if kin else 0):
        own = RELATIVES[kin[row % len(kin)]]
        if (a.loc[row, own] != b.loc[row, own]).all():
            shared = [column for column in COLUMNS if column not in own]
            b.loc[row, shared] = a.loc[row, shared]
    movers = np.flatnonzero(rng.random(common) < moved)
    b.loc[movers, ["street", "city"]] = everyone[["street", "city"]].to_numpy()[-1 - movers]
    for column in COLUMNS[2 * chinese :]:
        b[column] = [mistype(rng, text) if rng.random() < typos else text for text in b[column]]
    for table in (a, b):  # of people with no partner, little more than a town is known
        for row in common + np.flatnonzero(rng.random(alone) < blank):
            table.loc[row, ["born", "street", *np.unique(rng.choice(["first", "last"], 2))]] = None
    return a, b


def with_full_name(table, between=" "):
    names = table["last"].fillna("") + between + table["first"].fillna("")
    return table.drop(columns=["first", "last"]).assign(name=names)
