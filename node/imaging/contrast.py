"""Reads the free text of Contrast/Bolus Agent, to tell whether iodine was injected."""

import re
import unicodedata

_NO = (
    r"(?:NO|NON|NONE|NOT|NIL|WITHOUT|W/OUT|W[/.]O|WO|SANS|PAS|AUCUNE?|OHNE|KEINE?S?|NEIN|NICHT|SIN"
    r"|NINGUN[OA]?|SEM|NAO|NENHUMA?|SENZA|NESSUNO?|GEEN|ZONDER|NEE|UTAN|UDEN|UTEN|INGEN|NEJ|NEI"
    r"|ILMAN|EI|BEZ|BRAK|NIE|FARA|NELKUL|YOK|БЕЗ|НЕТ|ΧΩΡΙΣ)"  # noqa: RUF001 - Cyrillic is meant
)
_SAYS_NONE = re.compile(
    rf"\b{_NO}\b|\b(NON?|PRE|UN) ?(CON|ENHANC|KM)|\bS/ ?C"
    r"|\b(PLAIN|NATI(V\w*|EF|F)|BLANCO|BASALE?|SIMPLE)\b"
    r"|\b(NC|NCCT|NECT|KONTRASTSIZ|НАТИВ\w*)\b|なし|ナシ|無|无|単純|非造影|平扫|平掃|없음|비조영"
)
_ONLY_NONE = re.compile(
    r"N|N[/. ]?A\.?|FALSE|OFF|NULL|[0., ]*|(C|CE|CM|KM|IV) ?-|- ?(C|CE|CM|KM|IV)"
)
_NOT_GIVEN = re.compile(
    rf"\b{_NO} (GIVEN|ADMINIST|INJE[CK]T|USED|APPLI|GEGEBEN|VERABREICHT)|\b{_NO}\W*$"
    rf"|\b{_NO}\.? (I\.? ?V\b|INTRAVEN|[CK]ONTRAST|KM\b|CM\b|MDC\b)"
    r"|REFUSED|DECLINED|WITHHELD|CANCELL?ED|OMITTED|[CK]ONTRA ?INDI[CKZ]"
)
_IRRELEVANT_DENIAL = re.compile(
    rf"\b{_NO} ?(IONI|ORAL|RECTAL|ADVERSE|REA[CK]|ALLERG|COMPLIC|EXTRAVAS|SALINE|DELAY)\w*"
    r"( CONTRAST)?|\bNO\.? ?\d+"
)
_UNSURE = re.compile(
    r"UNKNOWN|UNBEKANNT|INCONNU|DESCONOCIDO|ANONYM|REMOVED|NOT (KNOWN|STATED|SPECIFIED|RECORDED)"
    r"|UNSPECIFIED|^\?+$|\b(WITH|W)\b\W*(AND )?(WITHOUT|W/?O)\b"
    r"|\b(WITHOUT|W/?O)\W*(AND )?(WITH|W)\b"
    r"|PRE\W*(AND )?POST|MIT UND OHNE|OHNE UND MIT|AVEC ET SANS|SANS ET AVEC|CON Y SIN|SIN Y CON"
)
_IODINATED = re.compile(
    r"\b[IJ]O[BDHMPVX]|PAQUE|ISOVUE|ULTRAVIST|OPTIRAY|XENETIX|IMERON|NIOPAM|SOLUTRAST"
)
_INJECTED = re.compile(r"\bI\.? ?V\b|INTRAVEN")
_BY_MOUTH = re.compile(r"\b(ORAL|PO\b|RECTAL|BARIUM|GASTROGRAFIN|READI ?CAT)")
_NO_AGENT = re.compile(r"SALINE|NACL|WATER|WASSER")
_DESCRIBED_AS_PLAIN = re.compile(
    rf"\b({_NO}|PRE|UN) ?(IV )?([CK]ON|ENHANC|KM\b|CM\b|MDC\b|INJECT|IV\b)"
    r"|\b(PLAIN|NATI(V|VE|F)|NCCT|NECT|W/?O)\b|\bPRE$"
)
_MILLILITRES = re.compile(r"(\d+(?:[.,]\d+)?) ?(?:ML|CC)S?\b(?!/)")


def says_contrast(agent: str) -> bool | None:
    """None if the text does not say. An unknown word is taken to be the name of an agent."""
    written = _unaccented(agent.upper()).strip()
    if not written or _UNSURE.search(written):
        return None
    if _ONLY_NONE.fullmatch(written) or not any(map(str.isalnum, written)):
        return False
    words = _IRRELEVANT_DENIAL.sub(" ", re.sub(r"[\s_-]+", " ", written)).strip()
    if not words:
        return True if "IONI" in written else None
    volumes = [float(each.replace(",", ".")) for each in _MILLILITRES.findall(words)]
    if _NOT_GIVEN.search(words) or (volumes and not any(volumes)):
        return False
    named, denied = _IODINATED.search(words), _SAYS_NONE.search(words)
    if denied:
        return bool(named and named.start() < denied.start())
    if "ALLERG" in words and not volumes:
        return None
    if _BY_MOUTH.search(words) and not _INJECTED.search(words):
        return None
    return bool(named or "CONTRAST" in words or not _NO_AGENT.search(words))


def description_denies(description: str) -> bool:
    """Whether a series description explicitly says "no contrast". A bare "no" is not enough."""
    written = re.sub(r"[\s_-]+", " ", _unaccented(description.upper()))
    return bool(_DESCRIBED_AS_PLAIN.search(written)) and not _UNSURE.search(written)


def _unaccented(written: str) -> str:
    letters = unicodedata.normalize("NFKD", written)
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))
