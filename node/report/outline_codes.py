"""What an outline is of, in codes. A name that is not known gets a private code, not a guess."""

from dataclasses import dataclass

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from handlers.clinical.sites import Site
from handlers.contract.outlines import Outline
from handlers.kinds.common.sides import side_named_in
from models.segmenter.settings import Role
from node.report.codes import SITE_CODES, private

SCT = codes.SCT
LATERALITIES = {"left": SCT.Left, "right": SCT.Right}
NAMES = {
    SCT.BrachialPlexus: ("brachialplex", "brachialplexus"),
    SCT.Brain: ("brain",),
    SCT.BrainStem: ("brainstem",),
    SCT.CarotidArtery: ("acarotid", "carotid", "carotidartery"),
    SCT.Clavicle: ("clavicle", "clavicula"),
    SCT.CommonCarotidArtery: ("commoncarotidartery",),
    SCT.Esophagus: ("esophagus", "oesophagus"),
    SCT.Eye: ("eye",),
    SCT.Glottis: ("glottis",),
    SCT.HyoidBone: ("bonehyoid", "hyoid", "hyoidbone"),
    SCT.InternalCarotidArtery: ("internalcarotidartery",),
    SCT.InternalJugularVein: ("internaljugularvein",),
    SCT.LacrimalGland: ("glndlacrimal", "lacrimalgland"),
    SCT.Larynx: ("larynx",),
    SCT.Lens: ("eyelens", "lens"),
    SCT.Lip: ("lips",),
    SCT.Lung: ("lung",),
    SCT.Mandible: ("bonemandible", "mandible"),
    SCT.Maxilla: ("maxilla",),
    SCT.NasalCavity: ("cavitynasal", "nasalcavity"),
    SCT.Hypopharynx: ("hypopharynx",),
    SCT.Nasopharynx: ("nasopharynx",),
    SCT.Oropharynx: ("oropharynx",),
    SCT.OpticChiasm: ("opticchiasm",),
    SCT.OpticNerve: ("opticnerve", "opticnrv"),
    SCT.OralCavity: ("cavityoral", "oralcavity"),
    SCT.ParotidGland: ("parotid", "parotidgland"),
    SCT.Pharynx: ("pharynx",),
    SCT.Pituitary: ("pituitary",),
    SCT.Skull: ("skull",),
    SCT.SoftPalate: ("softpalate",),
    SCT.SpinalCord: ("spinalcord",),
    SCT.SternocleidomastoidMuscle: ("sternocleidomastoid",),
    SCT.SubmandibularGland: ("glndsubmand", "submandibulargland"),
    SCT.Thyroid: ("glndthyroid", "thyroidgland"),
    SCT.Tongue: ("tongue",),
    SCT.Trachea: ("trachea",),
    SCT.TrapeziusMuscle: ("trapezius",),
}
"""Whole names without their side, as AAPM TG-263 and common models spell them."""
ANATOMY = {name: code for code, names in NAMES.items() for name in names}


@dataclass(frozen=True)
class OutlineCodes:
    """The codes of one outline, which are the same in the SR, the SEG and the RTSTRUCT."""

    category: Code
    kind: Code
    site: Code | None
    laterality: Code | None


def codes_of(outline: Outline, site: Site | None) -> OutlineCodes:
    """`site` is that of the patient's known cancer."""
    measured = LATERALITIES.get(outline.side or "")
    if outline.role == Role.PRIMARY:
        where = SITE_CODES[site] if site else None
        category = SCT.MorphologicallyAbnormalStructure
        tumour = SCT.Neoplasm if outline.may_include_nodes else SCT.NeoplasmPrimary
        return OutlineCodes(category, tumour, where, measured)
    if outline.role == Role.NODE:  # an outline does not show that the node is malignant
        return OutlineCodes(SCT.AnatomicalStructure, SCT.LymphNode, SCT.LymphNode, measured)
    rest, named = side_named_in(outline.name)
    if (kind := ANATOMY.get(rest)) is None:
        return OutlineCodes(SCT.AnatomicalStructure, private(outline.title), None, None)
    # Only a paired structure has a side in its name. If it lies on the other side, none is coded.
    laterality = LATERALITIES[named] if named and (not measured or named == outline.side) else None
    return OutlineCodes(SCT.AnatomicalStructure, kind, kind, laterality)
