"""Why a study is where it is: a code with parameters, and each code's sentence and remedy.

The database stores a code's name and parameters, so never rename a code. Its words can change
freely; run scripts/lifecycle_pages.py afterwards. A parameter may hold a UID, but nothing else
that identifies a patient.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, unique

NO_ACTION = "No action is needed."
_RETRY = "Find the cause in the log and fix it. Then {retry}."
_REASSESS = "{Reassess} if the results should be sent anyway."
_CORRECT = "Correct the study in the PACS, and send it again."
_CHECK_EHR = "{Check} to test the connection to the EHR."
_NO_CHECK = "Check in the PACS that the results are filed under the right patient."


class Action(Enum):
    """What a remedy can ask for: its words on the command line, and its button in the console."""

    RETRY = "run `hyoid retry STUDY_UID`", "Retry"
    REASSESS = "run `hyoid reassess STUDY_UID`", "Reassess"
    WITHDRAW = "run `hyoid withdraw STUDY_UID`", "Withdraw"
    WITHDRAW_SURVIVAL = "run `hyoid withdraw STUDY_UID --survival`", "Withdraw"
    LIST_RESULTS = "run `hyoid withdraw STUDY_UID --dry-run`", "What to delete"
    CHECK = "run `hyoid check`", "Check the connections"
    STATE_SITE = "run `hyoid reassess STUDY_UID --site SITE`", "State the site"
    STATE_NASAL = "send it to an AE title that has `nasal_endoscopy = true`", "State the site"

    def __init__(self, command: str, button: str) -> None:
        self.command, self.button = command, button


_ACTION = re.compile(r"\{(\w+)\}")
"""An action's name in a remedy. It has a capital where it begins a sentence."""


@unique
class Code(Enum):
    """Every reason that Hyoid can give. The value is its sentence and its remedy."""

    # Not analysed yet
    QUEUED = "The study waits until no more images arrive, and then for a free worker.", NO_ACTION
    SERIES_INCOMPLETE = (
        "Only {arrived} of the {expected} images in a series have arrived.",
        "Wait, or send the rest. After `node.incomplete_seconds`, Hyoid analyses what it has.",
    )
    HALF_FETCHED = (
        "Only a part of the study has been fetched so far.",
        "If `hyoid fetch` has stopped, run the same command again.",
    )
    LOCATOR_NOT_LOADED = (
        "The analysis cannot start: {detail}.",
        "Install the locator again, or retire it with `hyoid models retire`.",
    )
    SLOW_MODEL_WAITS = (
        "A slow model is busy with another study, and this study waits for its turn.",
        NO_ACTION,
    )
    SLOW_MODEL_RUNS = "The model {detail}.", NO_ACTION
    ATTEMPT_FAILED = "Attempt {attempt} at the analysis failed, and will be repeated.", NO_ACTION

    # Waiting for the chart
    EHR_OUTAGE = "Nothing is sent while the EHR does not answer.", _CHECK_EHR
    AWAITING_EHR = "Hyoid keeps trying the EHR's FHIR server until {until}.", _CHECK_EHR
    AWAITING_CHART = "Hyoid keeps trying to read the chart until {until}.", _CHECK_EHR
    AWAITING_DIAGNOSIS = (
        "Hyoid keeps checking the chart for a diagnosis until {until}.",
        "If the patient has a known cancer, record it in the chart, or {state_site}.",
    )
    AWAITING_STAGE = "Hyoid keeps checking the chart for T and N until {until}.", NO_ACTION

    # Failed
    ANALYSIS_ERROR = "The analysis failed: {detail}.", _RETRY
    UNEXPECTED_ERROR = "Hyoid met an unexpected {error}.", _RETRY
    WORKER_CRASHED = "The worker stopped while it analysed this study ({detail}).", _RETRY
    ANALYSIS_TIMED_OUT = (
        "The analysis took over {seconds} seconds.",
        "Raise `limits.analysis_seconds`, and {retry}.",
    )
    NODE_KEPT_STOPPING = "The node stopped each time that it analysed this study.", _RETRY

    # Held
    IMAGES_DISAGREE = (
        "The images disagree about the patient's {field}.",
        f"{_CORRECT} If you removed images, run `hyoid forget STUDY_UID` first.",
    )
    CHART_CONTRADICTS = (
        "The chart may be another patient's: {detail}.",
        "Correct the patient's details in the PACS or the EHR, and send the study again.",
    )
    NEW_ID_UNCONFIRMED = "The images have a new patient ID, but {pacs} has another one.", _CORRECT
    OLD_ID_RETURNED = (
        "The study arrived again under a patient ID that had been corrected.",
        "If that ID is right after all, {reassess}. If not, send the corrected study.",
    )
    PATIENT_DIFFERS = (
        "The PACS {pacs} has this study under a patient with another {field}.",
        "Send the study again from that PACS. If the PACS was wrong, fix it and {retry}.",
    )
    STUDY_MOVED = (
        "The PACS {pacs} does not have this study, which was moved, deleted or never stored there.",
        "Send the study again from that PACS. If the study is there now, {retry}.",
    )
    DATABASE_LOST = (
        "The study was recovered from its images after the database was lost.",
        "If the PACS has no results for it, {retry}.",
    )
    NO_DESTINATION = (
        "No destination takes this study's results.",
        "Check `[[routes]]` and `[[destinations]]` in the settings, and {retry}.",
    )

    # Skipped
    IMAGES_REJECTED = "The PACS has rejected all of the study's images.", NO_ACTION
    NO_USABLE_SERIES = (
        "The study has {detail}.",
        "If the study has a suitable series, send that series.",
    )
    NO_ANATOMY = (
        "The scan does not show the anatomy that the models need ({missing}).",
        "If another series covers the neck, send that series.",
    )
    NOT_NASAL = "The endoscopy is not of the nose or nasopharynx.", NO_ACTION
    NO_MODEL = (
        "No model is installed for these images.",
        "Install a model, and {retry}.",
    )
    UNREADABLE = "The images cannot be used: {detail}.", "Export the images again."
    FORGOTTEN = "The images were deleted with `hyoid forget`.", "Send the study again."

    # Withheld from a destination
    NO_APPROVED_MODEL = (
        "Nothing was sent to {destination}, because no model is approved for this kind of study.",
        "Train, install and approve a model for such studies. Then {reassess}.",
    )
    ONLY_SURVIVAL_APPROVED = (
        "Nothing was sent to {destination}, because only a survival model is approved.",
        "Approve another model, or set `prognosis = true`. Then {reassess}.",
    )
    APPROVED_SINCE = (
        "Nothing was sent to {destination}, because no model for it was approved at the time.",
        _REASSESS,
    )
    BEFORE_APPROVAL = (
        "A model was approved after the study arrived, so {destination} does not get its results.",
        _REASSESS,
    )
    TOO_OLD = "Nothing was sent to {destination}, because the study is over 7 days old.", _REASSESS
    NO_INDICATION = (
        "Nothing was sent to {destination}, because no head-and-neck cancer is stated.",
        "If the patient has such a cancer, {state_site}.",
    )
    NOT_STATED_NASAL = (
        "Nothing was sent to {destination}, because nothing says that the endoscopy is nasal.",
        "If the endoscopy is nasal, {state_nasal}.",
    )
    NO_STUDY_DATE = "Nothing was sent to {destination}, because the study has no date.", _CORRECT
    FUTURE_STUDY_DATE = (
        "Nothing was sent to {destination}, because the study's date is in the future.",
        f"Check the clocks of the scanner and of this server. {_CORRECT}",
    )
    NO_PATIENT_ID = "Nothing was sent to {destination}, because there is no patient ID.", _CORRECT
    NO_ACCESSION = (
        "Nothing was sent to {destination}, because the study has no accession number.",
        _CORRECT,
    )
    NOT_IN_THE_EHR = (
        "Nothing was written to {destination}: {detail}.",
        "Register the patient there, or correct the patient's details. Then {retry}.",
    )
    PROTOCOL_CHANGED = (
        "What was waiting for {destination} was cancelled, because its protocol was changed.",
        "{Reassess} to send results by the new protocol.",
    )
    NO_ANSWER = (
        "No findings were sent to {destination}, because no approved model gave an answer.",
        "If a model gave no answer for a cause that you can fix, fix it and {reassess}.",
    )
    NOT_DRAWN = "The results for {destination} could not be drawn ({error}).", _RETRY
    NO_ESTIMATE = "There is no survival estimate for {destination}: {detail}.", NO_ACTION
    ESTIMATE_ELSEWHERE = "The survival estimate for {destination} is in study {study}.", NO_ACTION
    ESTIMATE_WITHDRAWN = (
        "The survival estimate for {destination} was withdrawn.",
        "{Reassess} if a new estimate should be sent.",
    )
    APPROVAL_ENDED = (
        "The results for {destination} were cancelled, because their model is not approved now.",
        "{Reassess} to send the results of the models that are approved now.",
    )
    PROGNOSIS_TURNED_OFF = (
        "The survival estimate was cancelled, because {destination} no longer takes estimates.",
        NO_ACTION,
    )
    RESEARCH_PATIENT_DIFFERS = (
        "Nothing was sent to {destination}, where this study's patient has another {field}.",
        "If that PACS holds pseudonyms, no action is needed. If not, correct the study there.",
    )
    RESULTS_DAMAGED = (
        "The files for {destination} were cancelled: {detail}.",
        "{Retry} to make its results again.",
    )

    # Not delivered yet
    SENDING = "Results are waiting to be sent to {destination}.", NO_ACTION
    SEND_FAILED = (
        "The last attempt to send to {destination} failed: {detail}.",
        "Fix what stops the sending. Hyoid keeps trying. To try at once, {retry}.",
    )
    DESTINATION_REMOVED = (
        "Results cannot be sent to {destination}, because it is no longer in the settings.",
        "Put the destination back, or {reassess}.",
    )
    AWAITING_COMMITMENT = (
        "The results are stored in {destination}, which has not yet reported its commitment.",
        "If this lasts, check that the PACS can send storage commitment reports to this node.",
    )
    NOT_COMMITTED = (
        "{missing} of {total} files were not committed by {destination}, and will be sent again.",
        "If this happens again, look for the cause in the log of that PACS.",
    )
    REPLACED_BY_ANOTHER_STUDY = (
        "In {destination}, a later study with the same accession number has replaced its results.",
        "{Reassess} if this study's results should stand there.",
    )
    CLASS_LEFT_OUT = (
        "{destination} does not accept {kind}, so that object was left out of its results.",
        "Enable that SOP class in the PACS for later studies, if it has one. "
        "The report and the pictures have every lesion's measurements.",
    )

    # Rechecking the patient's identity
    RECHECK_UNREACHABLE = (
        "The patient's identity cannot be rechecked with {pacs} yet: {detail}.",
        "Check that the PACS is running and can be reached. Hyoid keeps trying.",
    )
    RECHECK_FAILED = (
        "A query to recheck the patient's identity with {pacs} failed: {detail}.",
        "Fix queries in that PACS, or set `query = false` for it to send without the check.",
    )
    RECHECK_NO_QUERIES = (
        "The patient's identity was not rechecked with {pacs}: {detail}.",
        _NO_CHECK,
    )
    RECHECK_NOT_LISTED = (
        "The patient's identity was not rechecked with {pacs}, which does not list the study.",
        _NO_CHECK,
    )
    RECHECK_NO_PACS = (
        "The patient's identity was not rechecked, because the sender {sender} has no known PACS.",
        "Name the sender's PACS with the `archive` key under `[[sources]]`.",
    )

    # Results that were sent earlier
    MISFILED = (
        "MISFILED: the {what} of {made} went to {destination} under another patient ID.",
        "{List_results}, and delete the results that are marked as misfiled.",
    )
    RESULTS_IN_DOUBT = (
        "The results that {destination} has MAY NO LONGER HOLD.",
        "Review the results, and {withdraw} if they are wrong.",
    )
    ESTIMATE_IN_DOUBT = (
        "The survival estimate that {destination} has MAY NO LONGER HOLD.",
        "Review the estimate, and {withdraw_survival} if it is wrong.",
    )
    RESULTS_WITHDRAWN = (
        "The {what} of {made} were withdrawn from {destination}.",
        NO_ACTION,
    )
    NOTICE_WAITING = (
        "The withdrawal of the {what} of {made} is waiting to be sent to {destination}.",
        NO_ACTION,
    )
    NOTICE_NOT_SENT = (
        "No withdrawal notice about the {what} of {made} reached {destination}.",
        "Tell the people who read results there that these must not be used.",
    )
    MAY_STILL_SHOW = (
        "{destination} may still show the withdrawn {what} of {made}, which must not be used.",
        "Delete the withdrawn results in the PACS. To list them, {list_results}.",
    )
    NOTHING_TO_WITHDRAW = "The results were never stored in {destination}.", NO_ACTION
    ALREADY_REPLACED = "Later results have replaced them in {destination}.", NO_ACTION
    STUDY_GONE = (
        "The study is no longer in {destination}.",
        "If the study was moved under new UIDs, the results went with it: DELETE them there.",
    )

    # Why results were withdrawn. These sentences are also printed on the withdrawal notice.
    WITHDRAWN_ON_REQUEST = "They were withdrawn at this hospital's request.", NO_ACTION
    WITHDRAWN_WITH_MODEL = "The model that made them was withdrawn.", NO_ACTION
    WITHDRAWN_MISFILED = "They were made while the study was under another patient ID.", NO_ACTION
    WITHDRAWN_REFILED = "They were made while the study had another accession number.", NO_ACTION
    WITHDRAWN_REJECTED = "The PACS has rejected images that they were made from.", NO_ACTION
    WITHDRAWN_LAPSED = (
        "The study was assessed again, and the model no longer gives an answer.",
        NO_ACTION,
    )
    WITHDRAWN_OVERRULED = "They were replaced by results that give another answer.", NO_ACTION
    WITHDRAWN_DISPROVED = (
        "The chart now shows that they did not apply when they were made.",
        NO_ACTION,
    )

    # Other remarks
    STOPPED = (
        "Nothing more is sent for this study, even if it arrives again.",
        "{Reassess} if the study should get new results.",
    )
    EXPIRED = (
        "The images have expired, so a retry or reassessment needs them sent again.",
        NO_ACTION,
    )
    INDICATION_REPLACED = (
        "The indication comes from the AE title {latest}, and no longer from {earlier}.",
        "To go back to an earlier AE title, run `hyoid forget STUDY_UID` and send the study again.",
    )
    ONLY_FETCHED = (
        "The study was fetched, so its results are only for the console and for research.",
        NO_ACTION,
    )
    NOTES = "Notes on the analysis: {detail}.", NO_ACTION
    UNCODED = "Recorded by another version of Hyoid: {detail}.", NO_ACTION

    def __init__(self, sentence: str, remedy: str) -> None:
        self.sentence, self._remedy = sentence, remedy
        self.actions = [Action[name.upper()] for name in _ACTION.findall(remedy)]
        self.remedy = self.remedy_with(lambda action: action.command)
        self.key = self.name.lower()
        """The code as the database, `hyoid status --json` and the manual spell it."""

    def remedy_with(self, words_for: Callable[[Action], str]) -> str:
        def worded(named: re.Match[str]) -> str:
            words = words_for(Action[named[1].upper()])
            return words[0].upper() + words[1:] if named[1][0].isupper() else words

        return _ACTION.sub(worded, self._remedy)


@dataclass
class Reason:
    """A code, and the values that its sentence needs. `str` gives the sentence."""

    code: Code
    parameters: dict[str, str]

    def __init__(self, code: Code, **parameters: object) -> None:
        self.code = code
        self.parameters = {name: str(value) for name, value in parameters.items()}

    def __str__(self) -> str:
        values = {name: value.rstrip(".") for name, value in self.parameters.items()}
        return self.code.sentence.format_map(defaultdict(str, values))

    def as_json(self) -> dict[str, str]:
        return {"code": self.code.key, **self.parameters}

    @property
    def detail(self) -> str:
        """The words of the part of Hyoid that found the cause. results.json quotes them."""
        return self.parameters.get("detail", "")


def sentences(reasons: Iterable[Reason]) -> str:
    """The reasons as one text, with each sentence once."""
    return " ".join(dict.fromkeys(map(str, reasons)))


def remedies(reasons: Iterable[Reason]) -> str:
    """What to do about the reasons, with each remedy once. Empty if no action is needed."""
    needed = (each.code.remedy for each in reasons if each.code.remedy != NO_ACTION)
    return " ".join(dict.fromkeys(needed))


def to_stored(reasons: Iterable[Reason]) -> str:
    """The text for a database column: a JSON list, or nothing if there is no reason."""
    entries = [each.as_json() for each in reasons]
    return json.dumps(entries) if entries else ""


def from_stored(text: str) -> tuple[Reason, ...]:
    """Reads a database column. Text that is not understood is shown as it is, and stops nothing."""
    try:
        entries = json.loads(text or "[]")
        return tuple(Reason(Code[each.pop("code").upper()], **each) for each in entries)
    except (ValueError, KeyError, TypeError, AttributeError):
        return (Reason(Code.UNCODED, detail=text),)
