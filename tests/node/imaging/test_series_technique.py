"""What the headers say of energy, dose, kernel and contrast, and which series wins by it."""

import pytest
from ct_forms import by_pydicom, files_of, multi_frame, saved
from pydicom import Dataset, uid
from samples import as_files, changed, tiny_scan

from node.cohort.pseudonyms import pseudonymised
from node.imaging.series_choice import rank_series


def order_of(*series):
    """Their places in the arguments, best first. In a tie, the first argument comes first."""
    for place, images in enumerate(series):
        changed(images, SeriesNumber=place, SeriesInstanceUID=f"1.{place}")
    usable, _ = rank_series(as_files([image for images in series for image in images]))
    return [each.stack.header.SeriesNumber for each in usable]


def only(images):
    (candidate,), _ = rank_series(as_files(images))
    return candidate


def characteristics(kev):
    return changed([Dataset()], MonoenergeticEnergyEquivalent=float(kev))


def in_shared_group(kev):
    file = multi_frame(tiny_scan())
    file.SharedFunctionalGroupsSequence[0].MultienergyCTCharacteristicsSequence = characteristics(
        kev
    )
    return [file]


def in_private(group, creator, *elements):
    images = tiny_scan(KVP=140)
    for image in images:
        for element in elements:
            image.private_block(group, creator, create=True).add_new(*element)
    return images


def described(keyword, wording):
    return lambda kev: tiny_scan(**{keyword: wording.format(kev)})


ENERGY_IN = {
    "standard": lambda kev: tiny_scan(MultienergyCTCharacteristicsSequence=characteristics(kev)),
    "shared group": in_shared_group,
    "GE": lambda kev: in_private(
        0x53, "GEHC_CT_ADVAPP_001", (0x75, "DS", kev), (0x89, "SH", "keV")
    ),
    "private label": lambda kev: in_private(0x71, "ANY VENDOR", (0x12, "LO", f"{kev}keV")),
    "Siemens": described("ImageType", "ORIGINAL\\PRIMARY\\AXIAL\\VMI\\ME{}KEV"),
    "Philips": described("SeriesDescription", "MonoE {}keV[HU]"),
    "no unit": described("SeriesDescription", "Neck 3.0 VMI_{} Qr40"),
    "run together": described("SeriesDescription", "NeckVMI{}"),
    "spaced": described("SeriesDescription", "Neck {} k eV"),
    "comments": described("ImageComments", "Mono+ E = {},0 keV"),
}


@pytest.mark.parametrize("place", ENERGY_IN)
def test_the_energy_nearest_to_70_kev_wins_wherever_it_is_stated(place):
    assert order_of(*map(ENERGY_IN[place], (190, 100, 40, 60, 70))) == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("place", ENERGY_IN)
def test_a_high_energy_is_not_called_contrast_here_or_in_a_cohort(place, key):
    for kev, words, shows in ((140, "too high to show iodine", False), (65, "contrast", True)):
        images = ENERGY_IN[place](kev)
        files = files_of(by_pydicom(each, uid.ImplicitVRLittleEndian) for each in images)
        for each in (files, files_of(pseudonymised(file, "someone", key) for file in files)):
            (candidate,), _ = rank_series(each)
            assert candidate.describe().endswith(f"2 mm apart, {kev} keV, {words}")
            assert candidate.has_contrast is shows


def test_energies_in_one_enhanced_file_are_kept_apart():
    file = multi_frame([*tiny_scan(), *tiny_scan()], share=False)
    for k, group in enumerate(file.PerFrameFunctionalGroupsSequence):
        group.MultienergyCTCharacteristicsSequence = characteristics(150 if k < 12 else 70)
    usable, _ = rank_series(as_files([file]))
    assert [(each.kev, len(each.stack.frames)) for each in usable] == [(70, 12), (150, 12)]


def test_an_unstated_energy_is_not_taken_to_show_contrast():
    unstated = tiny_scan(ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "VMI"])
    assert only(unstated).has_contrast is None and "unstated energy" in only(unstated).describe()
    assert order_of(unstated, ENERGY_IN["standard"](70), tiny_scan()) == [2, 1, 0]


@pytest.mark.parametrize(
    "images",
    [
        lambda: tiny_scan(SeriesDescription="Neck 100 kV monophasic 70 s"),
        lambda: tiny_scan(SeriesDescription="Neck with iodine, 350 mg/ml"),
        lambda: tiny_scan(SeriesDescription="Cou, vue axiale"),
        lambda: tiny_scan(SeriesDescription="COU VUE STANDARD"),
        lambda: tiny_scan(SeriesDescription="Neck mono bolus, no gap"),
        lambda: tiny_scan(ImageType=["DERIVED", "PRIMARY", "AXIAL"], ImageComments="Iodine 80 ml"),
        lambda: tiny_scan(SeriesDescription="Cuello de rutina, iodine 300"),
        lambda: tiny_scan(SeriesDescription="DE Neck 2.0 Br40 M_0.6", ImageComments="for Kevin 50"),
        lambda: in_private(0x53, "ANOTHER CREATOR", (0x75, "DS", 190)),
        lambda: in_private(0x53, "GEHC_CT_ADVAPP_001", (0x75, "DS", 120), (0x89, "SH", "kV")),
    ],
)
def test_a_conventional_scan_is_not_taken_for_a_spectral_one(images):
    candidate = only(images())
    assert candidate.has_contrast and not candidate.is_monoenergetic


@pytest.mark.parametrize(
    "attributes",
    [
        {"SeriesDescription": "Neck VNC 70 keV"},
        {"SeriesDescription": "Virtual Non-Contrast"},
        {"SeriesDescription": "GSI VUE"},
        {"SeriesDescription": "Water(Iodine)"},
        {"SeriesDescription": "Iodine no Water [mg/ml]"},
        {"SeriesDescription": "DE Neck Iodine"},
        {"SeriesDescription": "Neck Iodine", "ImageType": ["DERIVED", "SECONDARY", "AXIAL"]},
        {"SeriesDescription": "Z Effective"},
        {"SeriesDescription": "Calcium Suppression 25 Index[HU*]"},
        {"ImageComments": "Iodine map"},
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "DE_VNC"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "EFF_ATOMIC_NUM"]},
    ],
    ids=str,
)
def test_other_spectral_products_are_left_out(attributes):
    usable, why = rank_series(as_files(tiny_scan(**attributes)))
    assert (usable, why) == ([], ["series 2: a subtraction or material map"])


def test_the_tube_voltage_is_named_and_the_high_one_of_a_pair_loses():
    assert only(tiny_scan(KVP=100)).describe() == "series 2: 12 slices 2 mm apart, 100 kV, contrast"
    assert order_of(tiny_scan(KVP=150), tiny_scan(KVP=90)) == [1, 0]


@pytest.mark.parametrize(
    ("attenuation", "dedicated"),
    [
        ({"PixelSpacing": [2, 2]}, {"ContrastBolusAgent": ""}),
        ({"PixelSpacing": [1.37, 1.37]}, {"PixelSpacing": [1, 1]}),
        ({"PixelSpacing": [0.98, 0.98]}, {"PixelSpacing": [0.5, 0.5]}),
        ({"XRayTubeCurrent": 40}, {"XRayTubeCurrent": 250, "ContrastBolusAgent": ""}),
        ({"XRayTubeCurrent": 100}, {"XRayTubeCurrent": 300}),
        ({"CTDIvol": 2.5}, {"CTDIvol": 14.0, "SliceThickness": 5}),
        ({"Exposure": 30}, {}),
        ({"XRayTubeCurrent": 140, "Exposure": 35}, {"XRayTubeCurrent": 250}),
        ({"XRayTubeCurrent": 200, "SeriesDescription": "AC CT"}, {"XRayTubeCurrent": 250}),
        ({"SeriesDescription": "AC_CT WB"}, {}),
    ],
    ids=str,
)
def test_a_dedicated_neck_beats_a_longer_and_thinner_attenuation_ct(attenuation, dedicated):
    assert order_of(
        tiny_scan(20, **attenuation), tiny_scan(**{"SliceThickness": 3} | dedicated)
    ) == [1, 0]


def test_large_pixels_and_a_low_dose_are_named():
    file = multi_frame(tiny_scan(PixelSpacing=[2, 2]))
    exposure = changed([Dataset()], XRayTubeCurrentInmA=30.0)
    file.SharedFunctionalGroupsSequence[0].CTExposureSequence = exposure
    assert only([file]).describe().endswith("contrast, 2 mm pixels, low dose")


@pytest.mark.parametrize(
    ("manufacturer", "soft", "medium", "sharp"),
    [
        (
            "SIEMENS",
            "B31f Br40d\\3 Hr38 I30f\\2 Qr44",
            "B46f Br49",
            "B50f Br59 Hr56f I50f U30u B70s",
        ),
        ("GE MEDICAL SYSTEMS", "SOFT STANDARD", "DETAIL CHST", "BONEPLUS LUNG EDGE ULTRA"),
        ("Philips", "A B UB IMR1,Routine", "C UC", "D E L YA YD IMR1,SharpPlus"),
        ("Canon Medical Systems", "FC08 FC43 FC64 BODY", "FC05 BODY_SHARP", "FC30 FC52 FC81 FC90"),
        ("UIH", "B_SOFT_B H_SOFT_C", "", "B_SHARP_C B_VSHARP_C"),
        ("Hitachi, Ltd.", "12 32", "", "22 42"),
        ("FUJIFILM Healthcare", "31", "", "F42"),
    ],
)
def test_each_vendors_kernels(manufacturer, soft, medium, sharp):
    for level, names in enumerate((soft, medium, sharp)):
        for name in names.split():
            candidate = only(tiny_scan(10, Manufacturer=manufacturer, ConvolutionKernel=name))
            assert candidate.sharpness == level, name


def test_a_soft_kernel_beats_thinner_slices_and_the_window_speaks_for_an_unknown_name():
    assert order_of(
        tiny_scan(ConvolutionKernel="Br59"),
        tiny_scan(ConvolutionKernel="K7", WindowWidth=2000),
        tiny_scan(ConvolutionKernel="K2", SliceThickness=3),
        tiny_scan(ConvolutionKernel="Br40", SliceThickness=2.5, WindowWidth=2000),
    ) == [3, 2, 1, 0]


AGENTS = {
    False: "No contrast|NON-CONTRAST|noncontrast|None.|w/o|without IV contrast|N/A|-|C-|0 ml|Plain"
    "|unenhanced|pre-contrast|Omnipaque 350 not given|Iohexol 350 0.0ml|no Omnipaque|saline|nativ"
    "|ohne KM|kein Kontrastmittel|sans injection|sin contraste|não|senza mdc|geen|без контраста"
    "|造影なし|平扫|oral only, no IV|Iodine allergy - no contrast|Oral Omnipaque, no IV|0.0 mls"
    "|Iomeron: kein KM|Omnipaque contraindicated|w/out contrast|IV contrast omitted|S/CONTRASTE"
    "|W.O. contrast",
    True: "APPLIED|Iohexol 350|non-ionic|Omnipaque 350, no oral contrast|80ml Isovue & 0 ml saline"
    "|Iomeron 400 without incident|IV contrast, no reaction|Oral & IV|Contrast No. 2|CE|Y|C+",
    None: "unknown|?|with and without|W/WO|oral barium|no oral contrast|contrast allergy",
}


@pytest.mark.parametrize("meaning", AGENTS)
def test_what_the_agents_text_says_here_and_in_a_cohort(meaning, key):
    for agent in AGENTS[meaning].split("|"):
        images = tiny_scan(10, SpecificCharacterSet="ISO_IR 192", ContrastBolusAgent=agent)
        assert only(images).has_contrast is meaning, agent
    kept = files_of(pseudonymised(file, "someone", key) for file in files_of(map(saved, images)))
    assert rank_series(kept)[0][0].has_contrast is meaning


@pytest.mark.parametrize(
    "sign", [{"SeriesDescription": "Neck pre-contrast"}, {"ContrastBolusVolume": 0}], ids=str
)
@pytest.mark.parametrize("agent", ["Iohexol", ""])
def test_a_pass_from_before_the_injection_loses_though_it_names_the_same_agent(sign, agent):
    before = tiny_scan(20, ContrastBolusAgent=agent, **sign)
    assert only(before).has_contrast is None
    assert order_of(before, tiny_scan(ContrastBolusAgent=agent, SliceThickness=3)) == [1, 0]


def test_a_coded_agent_may_say_none_too():
    coded = changed([Dataset()], CodeMeaning="No contrast")
    plain = tiny_scan(20, ContrastBolusAgent="", ContrastBolusAgentSequence=coded)
    assert order_of(plain, tiny_scan(ContrastBolusAgent=""), tiny_scan()) == [2, 1, 0]


@pytest.mark.parametrize("declared", ["YES", "Y", "TRUE", "1"])
def test_burned_in_text_loses_to_an_equal_and_not_to_a_worse_series(declared):
    marked = tiny_scan(20, BurnedInAnnotation=declared)  # on a tie, more slices would win
    assert order_of(marked, tiny_scan()) == [1, 0]
    assert order_of(tiny_scan(SliceThickness=3), marked) == [1, 0]
