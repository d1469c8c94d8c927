"""What the reader makes of a note's text: TNM, past treatment and distant spread."""

from datetime import date

import pytest

from handlers.clinical.chart import Fact
from handlers.clinical.sites import Site
from handlers.clinical.text.reader import read_text
from handlers.clinical.text.sentences import is_english
from handlers.clinical.text.tnm import current_stage

WRITTEN = date(2026, 9, 1)


def verdict(text, fact):
    found = [each for each in read_text(text, WRITTEN).mentions if each.fact == fact]
    return "told" if any(each.is_certain for each in found) else "doubt" if found else "none"


def lines(text):
    return [line.strip().replace("|", "\n") for line in text.strip().splitlines()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Glottic carcinoma, cT3 N2b M0.", "T3 N2b M0"),
        ("T4aN2cMO", "T4a N2c M0"),
        ("Stage II (pTl, pNO).", "T1 N0"),
        ("Primary tumor (pT):\nT3", "T3"),
        ("Clinically cT2 N0. Pathology: pT3 pN1.", "T3 N1"),
        ("No stridor; staged as cT2.", "T2"),
        ("History of T1N0 glottic cancer in 2015, now cT3 N1.", "T3 N1"),
        ("Tumor thickness (pT1 and pT2 tumors): 4 mm. pT3", "T3"),
        ("___ pT1: up to 2 cm\n_X_ pT2: over 2 cm", "T2"),
        ("cT2 N0, not cT3.", "T2 N0"),
        ("pT2 G2 pN1 (1/24) L1 V0 Pn0 R0 cM0", "T2 N1 M0"),
        ("pT1(m) pN0(sn) M0", "T1 N0 M0"),
        ("pT3pN2b(3/41)G3L1V0cM1b", "T3 N2b M1b"),
        ("T3 - N2c - M1", "T3 N2c M1"),
        ("cT4a\u2013cN3b\u2013cM1c", "T4a N3b M1c"),
        ("PT4A N2B MX", "T4a N2b MX"),
        ("pT4AN2BM0", "T4a N2b M0"),
        ("glottic scc t3n1m0", "T3 N1 M0"),
        ("cT2cN1cM0", "T2 N1 M0"),
        ("cT2, p16+, cN1, ENE-, cM0", "T2 N1 M0"),
        ("T3\nN2b\nM1", "T3 N2b M1"),
        ("T: 3\nN: 2b\nM: 0", "T3 N2b M0"),
        ("pT Category: pT3\nNodes examined: 31\npN Category: pN3b\nM category: M1", "T3 N3b M1"),
        ("cT2 N0, MI in 2015.", "T2 N0"),
        ("cT3 N1, no evidence of M1 disease.", "T3 N1"),
        ("No evidence of pT4 disease.", None),
        ("Rule out cT4a.", None),
        ("cT4a has been excluded.", None),
        ("Previous pT2 N0 carcinoma of the larynx.", None),
        ("Mother had T2N0 cancer.", None),
        ("Breast cancer, pT2 N1.", None),
        ("Tongue cancer, pT2 N1.", None),
        ("cT2 or cT3", None),
        ("One part says pT2, another pT3.", None),
        ("T2 hyperintense mass at the level of T1, in cassette T3.", None),
        ("CT 3 days ago. PT 12, T: 37.1. Free T4 normal. Kept 2 hours.", None),
    ],
)
def test_the_stage_in_a_note_about_the_larynx(text, expected):
    stated = current_stage(read_text(text).runs, {Site.LARYNX})
    assert (stated and " ".join(stated.categories.values())) == expected


@pytest.mark.parametrize(
    "text", ["ypT2 N0", "y pT2 N0", "(y)pT2", "yrpT3", "rcT3 N0", "pT1 ypN1", "YPT2 N0", "ycT0N0"]
)
def test_y_and_r_however_they_are_written(text):
    assert current_stage(read_text(f"Stage: {text}.").runs).is_after_treatment


@pytest.mark.parametrize(
    "text",
    lines("""
    Status post definitive chemoradiation.
    He completed 70 Gy in 35 fractions at another hospital.
    s/p TORS and right neck dissection.
    Radiotherapy was completed in March.
    Radiotherapy was recommended and completed in May.
    She is in week 3 of concurrent cisplatin and IMRT.
    Currently receiving radiation therapy.
    Plan: continue chemoradiation.
    Tolerating weekly cisplatin well.
    No dysphagia since finishing radiotherapy.
    No evidence of disease after chemoradiation.
    Denies pain following his laryngectomy.
    Not a candidate for surgery given prior radiation.
    No fever, prior radiation to the neck.
    Total laryngectomy in 2019, now with a neck mass.
    Past surgical history:|Appendectomy|Partial glossectomy
    Oncologic history: induction TPF, then CRT.
    His wife reports that he had radiotherapy last year.
    Seen with his daughter after two cycles of chemotherapy.
    Mother had breast cancer, and he himself received radiotherapy for a tonsil cancer.
    Breast cancer in 2001, and a tongue carcinoma treated with brachytherapy.
    Recurrent squamous cell carcinoma of the larynx.
    The glottic carcinoma was treated abroad.
    The tumour was resected two months ago.
    Underwent wide local excision of the tongue cancer.
    Post-radiation changes in the neck.
    Radiation-induced xerostomia.
    Previous pT2 N0 carcinoma of the larynx.
    Prior chemotherapy: yes
    FINAL DIAGNOSIS|Larynx, total laryngectomy: squamous cell carcinoma.
    Family history: none|He finished radiotherapy in June.
    Chemoradiation was recommended, which he completed in the spring.
    Will need a feeding tube, as he has not eaten since radiotherapy.
    The tumour came back despite radiation.
    Dysphagia after radiotherapy. Plan: palliative chemotherapy.
    Fraction 12 of 35.
    Seen for review after chemoradiation.
    Dysphagia after radiotherapy, will refer to speech therapy.
    Likely radiation-induced fibrosis.
    He declined surgery and was irradiated.
    On cisplatin. Plan: radiotherapy.
    The larynx is surgically absent.
    Pembro x3 so far.
    s/p TL.
    He has had surgery and radiotherapy, and chemotherapy is planned.
    """),
)
def test_a_note_that_tells_of_treatment(text):
    assert verdict(text, Fact.TREATMENT) == "told"


@pytest.mark.parametrize(
    "text",
    lines("""
    Chemoradiation, St Mary's.
    Did not tolerate cisplatin.
    Could not complete radiotherapy.
    No further radiotherapy is possible.
    No response to chemotherapy.
    Unclear whether he had radiotherapy.
    Concern for recurrence.
    No evidence of recurrence.
    Laryngeal cancer in 2019.
    He had surgery at an outside hospital last month.
    Scheduled for a scan after radiotherapy.
    Offered salvage laryngectomy.
    Plan: dilatation of the stricture after radiotherapy.
    FINAL DIAGNOSIS|Floor of mouth, excision: squamous cell carcinoma.
    Laser cordectomy, November. Plan: total laryngectomy.
    We recommend radiotherapy. Chemo at the Royal in October.
    Referred for adjuvant radiotherapy.
    He will complete radiotherapy next week.
    """),
)
def test_a_note_that_at_least_leaves_doubt_about_treatment(text):
    assert verdict(text, Fact.TREATMENT) != "none"


@pytest.mark.parametrize(
    "text",
    lines("""
    No prior radiation or chemotherapy.
    He has not yet started radiotherapy.
    Never had chemotherapy, radiation or surgery.
    Denies any history of head and neck surgery, radiation, or chemotherapy.
    No history of radiation to the neck or chemotherapy.
    Treatment-naive and chemotherapy-naive.
    CHEMORADIATION THERAPY: Not answered.
    Prior radiation: No|Prior chemotherapy:|None
    Plan: definitive chemoradiation, 70 Gy in 35 fractions with weekly cisplatin.
    Recommendations:|1. Dental review|2. IMRT with cisplatin
    We discussed laryngectomy versus chemoradiation. Chemoradiation preserves the voice.
    He will be treated with radiotherapy.
    Radiotherapy is to start on Monday.
    He had a biopsy and radiotherapy is planned.
    Underwent panendoscopy, total laryngectomy recommended.
    Referred to radiation oncology for consideration of definitive radiotherapy.
    Dental extractions before radiotherapy. PEG prior to chemoradiation.
    We explained that he may have a dry mouth after radiotherapy, and the risk of recurrence.
    Radiotherapy planning scan done. Seen in the radiotherapy department.
    He declined surgery and chemotherapy.
    Tumour board: for primary chemoradiotherapy.
    Mother had radiotherapy for breast cancer.
    Family history: father, laryngeal cancer, laryngectomy.
    Family history of throat cancer treated with radiation in his brother.
    Radiotherapy for prostate cancer in 2015.
    Breast cancer 2010, s/p lumpectomy and radiation.
    Past surgical history: knee replacement, tonsillectomy, cataract surgery, hernia repair.
    Glottic cancer, with a history of knee surgery and a tonsillectomy as a child.
    Underwent excisional biopsy of a neck node, which showed carcinoma.
    s/p excision of a basal cell carcinoma of the nose.
    Throat pain with radiation to the left ear, treated with antibiotics.
    On a proton pump inhibitor. Completed allergy immunotherapy.
    The left recurrent laryngeal nerve is involved. Recurrent tonsillitis.
    Radiation dose: DLP 410 mGy.cm. RT tonsil mass. CRT <2 s.
    Seen by Head and Neck Surgery. The tumour is resectable.
    History of laryngeal cancer, newly diagnosed, here for staging.
    Plan: glossectomy, then adjuvant radiotherapy.
    After radiotherapy he will need fluoride for life.
    Mucositis usually peaks two weeks after radiotherapy has finished.
    We recommend radiotherapy. Dry mouth after radiation. Post-treatment PET at 12 weeks.
    Cisplatin is given weekly.
    Treatment is seven weeks of radiotherapy with three cycles of cisplatin.
    In the trial, patients who received cisplatin did better.
    Dental review once radiotherapy is complete.
    Alcohol dependence, in remission.
    The biopsy came back as carcinoma.
    Prior radiotherapy No
    Had physical therapy and completed treatment for pneumonia.
    """),
)
def test_a_note_that_tells_of_no_treatment(text):
    assert verdict(text, Fact.TREATMENT) == "none"


@pytest.mark.parametrize(
    ("expected", "text"),
    [
        *(
            ("told", text)
            for text in lines("""
            PET shows multiple lung metastases.
            Squamous carcinoma, metastatic to the liver.
            Metastases in the neck nodes, lung and bone.
            The cancer has spread to his lungs.
            Known bony mets.
            The disease has reached the liver.
            Upstaged to M1.
            Metastatic mediastinal nodes.
            Metastasis in the cervical spine.
            No neck nodes, but hepatic metastases are seen.
            No change in the pulmonary metastases.
            No new lung metastases.
            Plan palliative chemotherapy for the lung metastases.
            Glottic carcinoma, M1.
            cT3 cN2b (ENE-) G2 cM1 (PUL).
            Distant metastasis (pM): pM1
            Distant metastasis: present
            Malignant pleural effusion.
            His wife says that he has brain metastases.
            """)
        ),
        *(
            ("doubt", text)
            for text in lines("""
            Lung nodules, suspicious for metastases.
            Liver metastasis cannot be excluded.
            Cannot rule out distant metastasis.
            Metastatic laryngeal carcinoma.
            A 14 mm lung nodule is suspicious for malignancy.
            Biopsy of the lung nodule shows squamous cell carcinoma.
            cT3 N1 M1?
            The cancer is incurable.
            FDG-avid nodules in both lungs.
            TNM: 3/1/1
            """)
        ),
        *(
            ("none", text)
            for text in lines("""
            No distant metastases.
            No evidence of|distant metastatic disease.
            NO EVIDENCE OF|METASTATIC DISEASE IN THE CHEST.
            No cervical, mediastinal or pulmonary metastases.
            CT chest did not show any metastases.
            No suspicious nodules in either lung to suggest metastatic disease.
            Distant metastases were ruled out.
            Metastatic work-up was negative.
            PET to rule out distant metastases.
            Staging CT to evaluate for lung metastases.
            We discussed the risk of distant spread.
            Metastatic squamous carcinoma in a level II node.
            Metastatic neck nodes, lungs clear.
            Cervical nodal metastases without distant disease.
            Left neck dissection:|- Metastatic carcinoma, 12 mm.
            Mother died of metastatic breast cancer.
            Family history:|Lung cancer with brain metastases
            Distant metastasis: none
            Distant Metastasis (pM):|Not applicable
            pMX: Distant metastasis cannot be assessed
            ___ pM1: Distant metastasis
            The M1 segment is patent. Achieves 4 METs.
            M1: one lymph node, bisected.
            Stage IV periodontitis.
            Metastatic carcinoma in two submaxillary nodes, reaching the hilar fat.
            There is no sign that it has spread to the liver.
            Nothing to suggest distant metastases.
            Pembrolizumab is approved for patients with metastatic disease.
            Chronic kidney disease, stage 4. Non-metastatic carcinoma.
            A 3 mm lung nodule, likely benign. Opacity in the lung, concerning for pneumonia.
            """)
        ),
    ],
)
def test_what_a_note_tells_of_distant_spread(expected, text):
    assert verdict(text, Fact.SPREAD) == expected


def test_a_mention_keeps_its_sentence_and_its_date():
    (mention,) = read_text("Hoarse. He had radiotherapy\nin March 2019. Smokes.", WRITTEN).mentions
    assert mention.quotation == "He had radiotherapy in March 2019."
    assert (mention.value, mention.happened_by) == ("radiotherapy", date(2019, 3, 31))


def test_a_text_with_too_many_mentions_leaves_doubt():
    assert [verdict("No metastasis. " * 3001, fact) for fact in Fact] == ["doubt", "doubt"]


def test_another_language_is_not_taken_for_english():
    assert not is_english("Der Patient wurde mit einer Operation behandelt.")
    assert not is_english("喉頭癌に対して放射線治療を行った。")
    assert is_english("Hoarse.") and is_english("Seen by Dr van der Berg, of the ENT service.")
