"""A toy question for the classifier: the colour of the blob in a synthetic photograph."""

from handlers.contract.criteria import UNTREATED
from handlers.contract.finding import Question
from handlers.contract.task import DEFAULT, Preset, Target, Task
from handlers.geometry.images import Modality, ViewPlan
from handlers.questions.endoscopy import prepare
from models.classifier.recipe import Channels, Recipe

COLOUR = Target(
    "blob colour",
    Question("PRED_BLOB", "Predicted blob colour"),
    spellings={"violet": "purple", "green": "lime"},
)

TASK = Task(
    name="blob",
    purpose="Learn the colour of the blob.",
    question=Question("PRED_BLOB", "Blob colour"),
    modality=Modality.ENDOSCOPY,
    targets=COLOUR,
    criteria=(UNTREATED,),
    prepare=prepare,
    presets={DEFAULT: Preset(ViewPlan(pixels=48), Recipe(channels=Channels.COLOUR, batch=4))},
)
