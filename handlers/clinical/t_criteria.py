"""What raises the T category at each site, in AJCC 8. It is a reminder, and not the definition."""

from handlers.clinical.sites import Site

Criteria = dict[str, str]
"""By category. Any one of the findings that semicolons separate is enough."""

_VERY_ADVANCED = "Prevertebral space; encased carotid artery; mediastinum"
_BEYOND_THE_LARYNX = "outside the larynx, such as strap muscles"
_OUTER_CORTEX = "Through the thyroid cartilage's outer cortex"
_LARYNX: Criteria = {
    "T2": "A neighbouring subsite; for a glottic tumour, also impaired cord movement",
    "T3": "Fixed cord; paraglottic space; inner cortex of the thyroid cartilage; for a "
    "supraglottic tumour, also pre-epiglottic space or postcricoid region",
    "T4a": f"{_OUTER_CORTEX}; outside the larynx; unless supraglottic, also the cricoid",
    "T4b": _VERY_ADVANCED,
}
_BELOW_THE_VENTRICLE = _LARYNX | {
    "T3": "Fixed cord; paraglottic space; inner cortex of the thyroid cartilage",
    "T4a": f"{_OUTER_CORTEX}; cricoid; {_BEYOND_THE_LARYNX}",
}
_OF_THE_LARYNX: dict[str, Criteria] = {
    "glottis": {"T1b": "Both vocal cords"}
    | _BELOW_THE_VENTRICLE
    | {"T2": "Supraglottis; subglottis; impaired cord movement"},
    "subglottis": _BELOW_THE_VENTRICLE | {"T2": "A vocal cord"},
    "supraglottis": _LARYNX
    | {
        "T2": "A second subsite; glottis; mucosa of tongue base, vallecula or medial piriform wall",
        "T3": "Fixed cord; pre-epiglottic or paraglottic space; postcricoid region; inner cortex "
        "of the thyroid cartilage",
        "T4a": f"{_OUTER_CORTEX}; {_BEYOND_THE_LARYNX}",
    },
}
_OROPHARYNX: Criteria = {"T2": "Over 2 cm", "T3": "Over 4 cm; lingual surface of the epiglottis"}
_AROUND_THE_OROPHARYNX = "Larynx; extrinsic tongue muscles; medial pterygoid; hard palate; mandible"
_P16_POSITIVE = _OROPHARYNX | {"T4": f"{_AROUND_THE_OROPHARYNX}; anything beyond these"}
_BY_SITE: dict[Site, Criteria] = {
    Site.LARYNX: _LARYNX,
    Site.HYPOPHARYNX: {
        "T2": "Over 2 cm; a second subsite; a neighbouring site",
        "T3": "Over 4 cm; fixed hemilarynx; oesophageal mucosa",
        "T4a": "Thyroid or cricoid cartilage; hyoid; thyroid gland; oesophageal muscle; "
        "strap muscles or the fat in front of them",
        "T4b": "Prevertebral fascia; encased carotid artery; mediastinum",
    },
    Site.OROPHARYNX: _OROPHARYNX
    | {
        "T4a": _AROUND_THE_OROPHARYNX,
        "T4b": "Lateral pterygoid; pterygoid plates; lateral nasopharynx; skull base; "
        "encased carotid artery",
    },
    Site.NASOPHARYNX: {
        "T2": "Parapharyngeal space; pterygoid or prevertebral muscles",
        "T3": "Bone of the skull base, pterygoid process or cervical spine; a paranasal sinus",
        "T4": "Inside the skull; cranial nerves; orbit; parotid gland; hypopharynx; "
        "soft tissue beyond the lateral pterygoid",
    },
    Site.ORAL_CAVITY: {
        "T2": "Over 2 cm; depth of invasion over 5 mm",
        "T3": "Over 4 cm; over 2 cm with a depth over 10 mm",
        "T4a": "Over 4 cm with a depth over 10 mm; through the cortex of a jaw (not superficial "
        "erosion alone); maxillary sinus; skin of the face",
        "T4b": "Masticator space; pterygoid plates; skull base; encased internal carotid artery",
    },
}


def t_criteria(site: Site, subsite: str = "", is_p16_positive: bool = False) -> Criteria:
    """For a carcinoma. Empty at the sites that Hyoid does not stage."""
    if subsite == "lip":  # its outer part is staged as skin
        return {}
    if site == Site.OROPHARYNX and is_p16_positive:
        return _P16_POSITIVE
    if site == Site.LARYNX and subsite in _OF_THE_LARYNX:
        return _OF_THE_LARYNX[subsite]
    return _BY_SITE.get(site, {})
