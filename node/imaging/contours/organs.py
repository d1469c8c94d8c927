"""The head-and-neck organs that Hyoid knows by name: AAPM TG-263's names, and common spellings."""

import re

UNPAIRED = {
    "mandible": "(bone)?mandible|mandiblebone",
    "hyoid bone": "(bone)?hyoid|hyoidbone",
    "thyroid cartilage": "cartlgthyroid|thyroidcartilage",
    "cricoid cartilage": "cricoid(cartilage)?",
    "larynx": "larynx",
    "supraglottic larynx": "larynxsg|supraglottis|supraglotticlarynx",
    "glottis": "glottis",
    "pharynx": "pharynx",
    "pharyngeal constrictors": "muscconstrict|pharynxconstrict|(pharyngeal)?constrictors?",
    "superior constrictor": "muscconstricts|superiorpharyngealconstrictor",
    "middle constrictor": "muscconstrictm|middlepharyngealconstrictor",
    "inferior constrictor": "muscconstricti|inferiorpharyngealconstrictor",
    "cricopharyngeus": "cricopharyngeus",
    "oral cavity": "cavityoral|oralcavity",
    "lips": "lips",
    "tongue": "tongue",
    "hard palate": "hardpalate",
    "soft palate": "palatesoft|softpalate",
    "thyroid gland": "(glnd)?thyroid|thyroidgland",
    "trachea": "trachea",
    "oesophagus": "o?esophagus",
    "upper oesophagus": "o?esophagus[su]",
    "spinal cord": "(spinal)?cord",
    "spinal canal": "spinalcanal",
    "brainstem": "brainstem",
    "brain": "brain",
    "optic chiasm": "(optic)?chiasm",
    "pituitary": "pituitary",
}
PAIRED = {
    "parotid": "parotids?|parotidgland",
    "submandibular gland": "glndsubmands?|submandibular(gland)?|smg",
    "carotid artery": "a?carotid|carotidartery",
    "common carotid artery": "commoncarotid(artery)?",
    "internal carotid artery": "internalcarotid(artery)?",
    "jugular vein": "v?jugular|(internal)?jugularvein",
    "arytenoid": "arytenoid",
    "masseter": "(musc)?masseter",
    "lateral pterygoid": "pterygoidlat|lateralpterygoid",
    "medial pterygoid": "pterygoidmed|medialpterygoid",
    "sternocleidomastoid": "muscsclmast|sternocleidomastoid",
    "brachial plexus": "brachialplex(us|s)?",
    "cochlea": "cochlea",
    "eye": "eye",
    "lens": "lens",
    "lacrimal gland": "glndlacrimal|lacrimal(gland)?",
    "optic nerve": "opticnrv|nrvoptic|opticnerve",
    "temporal lobe": "lobetemporal|temporallobe",
}
"""Each title, with a pattern for its spellings once their separators are removed."""
SIDES = {"left": "(l|lt|left)", "right": "(r|rt|right)"}

_TITLES = [
    *((title, re.compile(spelt)) for title, spelt in (UNPAIRED | PAIRED).items()),
    *(
        (f"{side} {title}", re.compile(f"{mark}({spelt})|({spelt}){mark}"))
        for title, spelt in PAIRED.items()
        for side, mark in SIDES.items()
    ),
]


def organ_title(name: str) -> str | None:
    """The whole name must fit, so that a part or a margin does not pass for the organ."""
    squeezed = re.sub(r"[\s_.-]", "", name.casefold())
    return next((title.capitalize() for title, spelt in _TITLES if spelt.fullmatch(squeezed)), None)
