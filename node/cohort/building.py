"""Goes through the patients one by one, and keeps what is settled so that it can resume."""

from collections import Counter
from collections.abc import Sequence

from handlers.contract.finding import counted
from models.errors import HyoidError
from node.base.progress import progress
from node.cohort.eligibility import Rules
from node.cohort.enrolling import Enrolment, Hospital
from node.cohort.folder import Folder
from node.cohort.outcomes import EnrolmentOutcome, EnrolmentStep, LeftOutError, UnsettledError
from node.cohort.patient_search import Lead
from node.cohort.table import listed
from node.dicom.peer import SendError, TransferError
from node.fhir.source import FhirSource, OutageError, Remembering, UnavailableError

MOST_FAILURES_IN_A_ROW = 5


class StoppedError(HyoidError):
    """Nobody was left out for it."""


def settle_all(
    hospital: Hospital,
    rules: Rules,
    source: FhirSource,
    leads: Sequence[Lead],
    folder: Folder | None,
    skip_unreadable: bool,
) -> list[EnrolmentOutcome]:
    """With no `folder`, nothing is kept."""
    outcomes = folder.outcomes() if folder else {}
    members = {each.member.pseudonym for each in outcomes.values() if each.member}
    named = {lead.name(hospital.store.key): lead for lead in leads}
    waiting = {name: lead for name, lead in named.items() if name not in outcomes}
    failures, in_a_row = Counter[str](), 0
    with progress("Patients", len(named), may_resume=True) as advance:
        for done, (name, lead) in enumerate(waiting.items(), len(named) - len(waiting)):
            advance(done)
            try:
                outcome, images = _settled(hospital, rules, source, lead, members)
            except UnsettledError as failure:
                if folder and not skip_unreadable:
                    failures[str(failure)] += 1
                    if (in_a_row := in_a_row + 1) == MOST_FAILURES_IN_A_ROW:
                        break
                    continue
                outcome, images = (
                    EnrolmentOutcome(step=EnrolmentStep.UNREADABLE, reason=str(failure)),
                    [],
                )
            if folder:
                folder.add(name, outcome, images)
            outcomes[name] = outcome
            if outcome.member:
                members.add(outcome.member.pseudonym)
                in_a_row = 0
        else:
            advance(len(named))
    if failures:
        causes = [f"{counted(count, 'patient')}: {cause}" for cause, count in failures.items()]
        raise StoppedError(
            f"Some patients could not be read:{listed(causes)}\n"
            "Mend the cause or, if it is theirs alone, leave them out with --skip-unreadable."
        )
    return list(outcomes.values())


def _settled(
    hospital: Hospital, rules: Rules, source: FhirSource, lead: Lead, members: set[str]
) -> tuple[EnrolmentOutcome, list[bytes]]:
    try:
        enrolled = Enrolment(hospital, rules, Remembering(source), lead).settle(members)
    except LeftOutError as reason:
        return EnrolmentOutcome(step=reason.step, reason=str(reason)), []
    except OutageError as error:
        raise StoppedError(f"The FHIR server is out of reach: {error}.") from None
    except UnavailableError as error:
        raise UnsettledError(f"the record could not be read ({error})") from None
    except TransferError as error:
        raise UnsettledError(f"the archive did not send the study ({error})") from None
    except SendError as error:
        raise StoppedError(f"The archive {hospital.archive.name} failed: {error}.") from None
    return EnrolmentOutcome(member=enrolled.member), enrolled.images
