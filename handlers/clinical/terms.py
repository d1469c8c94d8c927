"""Patterns for body parts, cancers and treatments, shared by notes and coded entries."""

import re


def pattern(*alternatives: str) -> re.Pattern[str]:
    """Matches any of them, in any letter case. `(?-i:...)` keeps the case of an abbreviation."""
    return re.compile("|".join(alternatives), re.IGNORECASE)


def at_word_starts(*alternatives: str) -> re.Pattern[str]:
    """Like `pattern`, but tried only at the start of each word, which is faster on long notes."""
    return pattern(rf"\b(?=\w)(?:post|pre|re|chemo|radio)??(?:{'|'.join(alternatives)})")


HEAD_AND_NECK = pattern(
    r"laryn|pharyn|glott|tonsil(?!lectom)|tongue|lingual|palat[ae]\b|uvula|vallecul|p[yi]riform",
    r"vocal|cricoid|arytenoid|\boral\b|mouth|buccal|retromolar|gingiv|\bgums?\b|\blips?\b|throat",
    r"mandib|maxill|\bjaw\b|alveol|parotid|salivary|sinonasal|nasal cavity|transoral|enoral",
    r"(?<!femoral )(?<!bladder )\bneck\b(?! of )|(?-i:\b(?:HNSCC|OPSCC|NPC|BOT|FOM|H&N)\b)",
)
ELSEWHERE = pattern(
    r"breast|mamm(?:a|o)|mastect|lumpect|prostat|\blungs?\b|pulmon|bronch|lobect|pleura|thora[cx]",
    r"\bcolo(?!ur|r\b)|colect|\brect(?:um|al)|bowel|sigmoid|\banal\b|\banus\b|h(?:a)?emorrhoid",
    r"append[ei]|gall|chole|biliar|\bliver\b|hepat|pancrea|splen|spleen|gastr|stomach|duoden",
    r"(?<!tracheo)(?<!tracheo-)(?<!tracheoo)esophag|hernia|abdom|pelvi[cs]|inguinal|bariatric",
    r"bladder|kidney|renal|nephr|ureter|urethr|urin|testi[cs]|scrot|vasect|circumcis|penile",
    r"uter(?:us|ine|i\b)|hyster|ovar|oophor|cervix|endometri|vagin|tubal|ca?esarean|obstetric",
    r"\b(?:knee|hip|shoulder|elbow|wrist|ankle|foot|feet|toe|finger|thumb|hand|leg|arm|back)s?\b",
    r"femur|femoral|tibia|humer|carpal|menisc|rotator|arthr|joint|bunion|fracture|orthop",
    r"spin(?:e|al)\b|lumbar|vertebr|\bdisc(?:s|ect\w+)?\b|laminect|brain|crani(?:ot|al t)|pituit",
    r"heart|cardi|coronar|\bvalv|aort|bypass|pacemaker|carotid|varicose|aneurysm|atrial|vascular",
    r"\beyes?\b|eyelid|cataract|\blens\b|retin|cornea|glaucoma|vitrect|tympan|mastoid(?:ect|\b)",
    r"\bskin\b|cutaneous|\bmohs\b|scalp|forehead|\bmoles?\b|na?evus|keratos|lipoma|\bwarts?\b",
    r"thyroid(?! cartilage)|adenoid(?:ect|s\b)|sept(?:um|opl)|turbin|rhinopl|sinus surgery",
    r"\bt(?:oo|ee)th\b|dental|molar(?<!retromolar)",
)
"""Body parts outside the sites that Hyoid assesses, and operations on them."""
CANCER = pattern(
    r"(?<!pre)(?<!pre-)cancer(?!ophob)|[ck]ar[cz]inom|sarcoma|lymphoma|melanoma|leuka?emia|myeloma",
    r"glioma|blastoma|mesothelioma|seminoma|hodgkin|(?<!pre)(?<!pre-)malignanc",
    r"(?<!pre)(?<!pre-)malignant (?:\w+ )?(?:tumou?r|neoplas|disease|lesion)",
    r"(?-i:\b(?:SCCa?|SCCA|HNSCC|OPSCC|NPC|NSCLC|SCLC|BCC|CLL|DLBCL|Ca)\b)",
)
NEVER_OURS = pattern(
    r"lymphoma|melanoma|leuka?emia|myeloma|glioma|blastoma|mesothelioma|seminoma|hodgkin",
    r"basal cell|papillary (?:thyroid|micro)|(?-i:\b(?:NSCLC|SCLC|BCC|CLL|DLBCL)\b)",
)
TUMOUR = pattern(CANCER.pattern, r"tumou?r|neoplas|\bprimary\b(?! care)")
DISTANT = pattern(
    r"distant|\blung|pulmon|pleura|\bliver|\bleber|hepatic|brain|cerebr|leptomening|adrenal",
    r"mediastin|hilar (?:lymph|nod|aden|met)|\baxilla|\bperitone|retroperitone"
    r"|visceral|widespread|widely|systemic",
    r"\bspin(?:e|al)\b(?! accessory)|(?<!pre)vertebr|\bribs?\b|femur|pelvi[cs]|sacr(?:um|al)|iliac",
    r"skeleton|(?:bone|bony|osseous|skeletal|skin|dermal|cutaneous|knochen) ?(?=met|second|dep)",
    r"\b(?:to|in|of|and) (?:the )?(?:bones?|chest|thorax|abdomen|kidneys?|spleen|skin)\b",
)
REGIONAL = pattern(
    r"\bnod(?:e|es|al)\b|lymph|\bneck\b|cervical|\blevels? (?:[IVl]+|[1-7])[ab]?\b|regional",
    r"jugul|supraclav|retropharyn|parapharyn|submandibular|submental|parotid|conglomerate|adenopath",
    r"extra-?(?:nodal|capsular)|(?-i:N ?[1-3][abc]?(?![0-9])|M0\b|\bLNs?\b|\bCUP\b)",
)

RADIOTHERAPY = pattern(
    r"radio-? ?th?[eé]rap\w*|(?:ir)?radiat(?:ion|ed)\b|chemo-? ?(?:ir)?rad\w*",
    r"radio-?chemo\w*|brachy-?th?erap\w*|teletherap\w*|tomotherap\w*|radiosurg\w*|external[- ]beam",
    r"proton (?:beam|therap|treatment)\w*|cyber-? ?knife|gamma knife|arc therapy",
    r"strahlentherap\w*|bestrahl\w*|bestraling|osteoradionecrosis|radiodermatitis",
    r"(?-i:\b(?:IMRT|IMPT|VMAT|SBRT|SABR|IGRT|EBRT|XRT|CCRT|C?RTx?|chemoRT|3D-?CRT)\b)",
)
ANTICANCER_DRUG = pattern(
    r"\w*platin\w*(?<!platinum)|\w*taxel|fluorouracil|\b5-?FU\b|capecitabine|gemcitabine|tegafur",
    r"cetuximab|pembrolizumab|nivolumab|toripalimab|tislelizumab|camrelizumab|penpulimab",
    r"durvalumab|cemiplimab|nimotuzumab|erbitux|keytruda|opdivo|loqtorzi|platinol|taxol",
    r"taxotere|abraxane|xeloda|gemzar|adrucil|\bpembro\b|\bnivo\b|(?-i:\b(?:CDDP|TPF)\b)",
)
"""The drugs that are used against head-and-neck carcinoma."""
CHEMOTHERAPY = pattern(
    r"\bchemo\b|(?:chemi?o|chimio|quimio)-?th?[eé]rap\w*|immunotherap\w*|antineoplastic",
    r"(?:systemic|targeted|cytotoxic) (?:anti-?cancer )?(?:therapy|treatment)",
    ANTICANCER_DRUG.pattern,
)
NOT_AGAINST_CANCER = pattern(
    r"allerg(?:en|y (?:shot|inj|immuno)|ic rhin)|venom|pollen|\bmites?\b|hay fever|desensiti",
    r"(?:sublingual|subcutaneous|oral) immunotherap|topical|cream|ointment|ophthalm|intravitreal",
    r"intravesical|ultraviolet|infrared|radio-?iodine|resynchroni|capillary",
    r"non-?ioni[sz]ing|\bsolar\b|\bnebs?\b|nebuli[sz]|trach care|suction",
)
"""Near one of these, a word for a cancer therapy means something else."""
CANCER_SURGERY = pattern(
    r"\w*(?:laryng|gloss|pharyng|mandibul|maxill|cord|epiglott|palat)e[ck]tom\w+",
    r"neck[- ]?diss?e[ck]tions?|(?:dissection|lymphadenectomy)\b[\w ,]{0,30}\b(?:neck|cervical)\b",
    r"cervical (?:lymphadenectomy|(?:lymph )?node dissection)|composite resection|commando",
    r"transoral (?:robotic|laser)(?: \w*(?:surgery|resection))?|neopharynx|voice prosthesis",
    r"tracheo-?o?esophageal (?:puncture|prosthesis)|(?-i:\b(?:TORS|TLM|MRND|BND|TEP)\b)",
)
"""Operations that are done for hardly anything but head-and-neck cancer."""
REMOVAL = pattern(
    r"\w*e[ck]tom(?:y|ie|[ií]a|ies)\b|\w*r[eé]s[eé][ck](?:t(?:ion|ions|ed)?|ci[oó]n)\b",
    r"\b(?:re-?)?e[xz]+[cz]?is(?:ion|ions|ed)\b|ex[eé]r[eè]se|dissection|extirpation|debulking",
    r"ablation|vapori[sz]ation|destruction of|photodynamic",
)
_ORGANS = (
    r"breast|lung|prostat\w+|colon\w*|colorectal|rect(?:um|al)|bowel|bladder|kidney|renal|thyroid"
    r"|o?esophag\w+|gastric|stomach|pancrea\w+|ovar\w+|cervix|uter\w+|endometri\w+|testi[cs]\w*"
    r"|skin|cutaneous|anal|liver|hepatocellular|urothelial|bronch\w+|brain|mammary"
)
OTHER_PRIMARY = pattern(
    rf"\b(?:{_ORGANS})(?: (?!met|and|or|with)[\w-]+){{0,3}}? (?:{CANCER.pattern}"
    r"|adenocarc|tumou?r)",
    rf"(?:{CANCER.pattern}|tumou?r|neoplasm)\w* (?:of|on) (?:the |his |her )?(?:[\w-]+ ){{0,3}}?"
    rf"(?:{_ORGANS}|nose|scalp|ear|forehead|face|cheek skin)\b",
    r"\bcervical cancer",
    NEVER_OURS.pattern,
)
"""A cancer that began outside the head and neck, or is of a kind that Hyoid does not assess."""
ANY_TREATMENT = pattern(
    *(each.pattern for each in (RADIOTHERAPY, CHEMOTHERAPY, CANCER_SURGERY, REMOVAL)),
    r"surgery|tracheos?tomy|flap|reconstruction|\d+ ?c?Gy|fractions",
)
