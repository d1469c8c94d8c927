"""Every clinical question that Hyoid can be given a model for."""

from handlers.questions import cartilage, endoscopy, resectability, staging

TASKS = {each.TASK.name: each.TASK for each in (staging, cartilage, resectability, endoscopy)}
