"""A result as named values, for the systems that take no pictures: HL7 and FHIR."""

from pydantic import BaseModel


class ResultField(BaseModel):
    """One named value: an OBX segment in HL7, or a value of an Observation in FHIR."""

    code: str
    """Fixed, so that a reporting system can map it. It is in the coding scheme 99HYOID."""
    name: str
    value: str | float
    unit: str = ""
    """The UCUM unit of a number."""
    is_flagged: bool = False
    """It disagrees with the stage in the chart."""


class FieldGroup(BaseModel):
    """The fields of one finding or lesion. The first is the answer, and the others qualify it."""

    fields: list[ResultField]

    @classmethod
    def of(cls, *fields: ResultField) -> "FieldGroup":
        """Leaves out the fields that have no value."""
        return cls(fields=[each for each in fields if each.value != ""])


def field(code: str, name: str, value: str | float, unit: str = "") -> ResultField:
    return ResultField(code=code, name=name, value=value, unit=unit)
