"""A CT and a record with identifiers wherever they are known to hide."""

from pydicom import Dataset
from samples import changed

NAME = {"family": "Quillfeather", "given": ["Zébulon"]}
NOTE = "Mr QUILLFEATHER (Zebulon), MRN77123456, born 17/03/1958, is hoarse. Stage IVA, cT4aN0."
SECRETS = ("quillfeather", "bulon", "77123456", "19580317", "1958-03-17", "17/03/1958", "planted")


def planted(images, patient_id="77123456"):
    earlier, original, nested = Dataset(), Dataset(), Dataset()
    earlier.PatientID, earlier.PatientName = "PLANTED-OLD-ID", "PLANTED^MAIDEN"
    original.ModifiedAttributesSequence = [earlier]
    nested.CodeMeaning = "planted in a code"
    for image in images:
        image.private_block(0x0009, "PLANTED", create=True).add_new(0x01, "LO", "planted private")
        image.add_new(0x60003000, "OW", b"planted overlay.")
        image.file_meta.SourceApplicationEntityTitle = "PLANTED"
        image.preamble = b"planted".ljust(128)
        for group in image.get("PerFrameFunctionalGroupsSequence", []):
            group.PlanePositionSequence[0].ImageComments = "planted in a frame"
    return changed(
        images,
        PatientID=patient_id,
        PatientName="Quillfeather^Zebulon",
        PatientBirthDate="19580317",
        OriginalAttributesSequence=[original],
        OtherPatientIDsSequence=[earlier],
        ContrastBolusAgentSequence=[nested],
        ContrastBolusAgent="Omnipaque for Mr Quillfeather",
        **dict.fromkeys(
            ("AccessionNumber", "StudyID", "StudyDescription", "SeriesDescription", "StationName"),
            "PLANTED",
        ),
        **dict.fromkeys(("ImageComments", "InstitutionName", "ReferringPhysicianName"), "PLANTED"),
    )


def secrets_in(content, *more):
    return [each for each in (*SECRETS, *more) if each.lower().encode() in content.lower()]
