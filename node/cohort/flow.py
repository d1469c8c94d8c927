"""Who was left out of a cohort and why, in counts."""

from collections import Counter
from collections.abc import Collection, Iterator

from node.cohort.outcomes import CohortMember, EnrolmentOutcome, Terms

KINDS = {True: "pathologic", False: "clinical", None: "from the table"}


def flow_table(
    terms: Terms, outcomes: Collection[EnrolmentOutcome], ending: str = "in the cohort"
) -> str:
    members = [each.member for each in outcomes if each.member]
    reasons = Counter((each.step, each.reason) for each in outcomes if each.step)
    rows = [
        (len(outcomes), f"patients {_origin(terms)}"),
        *((-count, reason) for (_, reason), count in sorted(reasons.items())),
        (len(members), ending),
    ]
    title = f"{terms.task}, {terms.target}; CTs in {terms.archive}"
    title += f" from {terms.first_day}" * bool(terms.first_day)
    title += f" to {terms.last_day}" * bool(terms.last_day)
    lines = [f"{count:>7}  {words}" for count, words in rows]
    return "\n".join([title, "", *lines, *_make_up(members)])


def _origin(terms: Terms) -> str:
    if terms.search:
        return "found by the search"
    return "listed" if terms.patients or terms.labels else "found by their diagnosis"


def _make_up(members: list[CohortMember]) -> Iterator[str]:
    if not members:
        return
    yield ""
    editions = [each.ajcc_edition for each in members]
    for heading, values in (
        ("classes", [each.label for each in members]),
        ("labels", [KINDS[each.pathologic] for each in members]),
        ("editions", [f"AJCC {e}" if e else "not stated" for e in editions] * any(editions)),
        ("inputs", ["CT and notes" if each.notes else "CT alone" for each in members]),
        ("sites", [str(each.site) for each in members]),
    ):
        if counts := sorted(Counter(values).items()):
            yield f"{heading:<9}{', '.join(f'{value}: {count}' for value, count in counts)}"
