"""A synthetic endoscopic frame, with one blob whose look stands for a condition."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from handlers.questions.endoscopy import CARCINOMA
from models.grid import Array

HEIGHT, WIDTH = 288, 384
MUCOSA, LUMEN = (226, 128, 124), (52, 14, 16)
LOOKS = {
    CARCINOMA: ((255, 252, 240), 0.5),
    "adenoid hypertrophy": ((255, 150, 70), 0.25),
    "allergic rhinitis": ((205, 160, 240), 0.05),
    "rhinosinusitis with polyps": ((170, 200, 200), 0.02),
    "deviated septum": ((255, 90, 185), 0.05),
    "normal": ((255, 190, 175), 0.05),
    "rhinosinusitis": ((205, 220, 60), 0.3),
}
"""The colour and roughness of each condition's blob."""


def make_frame(seed: int, condition: str) -> Array:
    """An RGB frame. The same seed and condition always give the same frame."""
    rng = np.random.default_rng(seed)
    centre = np.array([HEIGHT, WIDTH])[:, None, None] / 2
    y, x = (np.indices((HEIGHT, WIDTH)) - centre) / (0.47 * HEIGHT)

    def texture(scale: int) -> Array:
        coarse = ndimage.gaussian_filter(rng.standard_normal((HEIGHT // 4, WIDTH // 4)), scale / 4)
        return np.asarray(ndimage.zoom(coarse / coarse.std(), 4, order=1))

    def over(beneath: Array, colour: Array | tuple[int, ...], cover: Array) -> Array:
        return beneath + cover.clip(0, 1)[..., None] * (colour - beneath)

    angle = rng.uniform(0, 2 * np.pi)
    across, down = rng.uniform(0.25, 0.45) * np.array([np.cos(angle), np.sin(angle)])
    rgb = np.multiply(MUCOSA, rng.uniform(0.94, 1.06, 3)) * (1 + 0.05 * texture(14))[..., None]
    rgb = over(rgb, LUMEN, 2.2 - np.hypot((x + across) / 0.09, (y + down) / 0.2))
    colour, roughness = LOOKS[condition]
    reach = np.hypot(x - across, y - down) / rng.uniform(0.26, 0.36) + 0.25 * roughness * texture(8)
    shading = (1 - 0.2 * reach.clip(0, 1) ** 2 + 0.2 * roughness * texture(4))[..., None]
    rgb = over(rgb, colour * shading, (1 - reach) * 10)
    rgb = over(rgb, (255, 255, 255), (texture(4) - 2.9) * 3)
    radius = np.hypot(x, y)
    rgb *= ((1 - 0.25 * radius**2) * (radius < 1))[..., None]
    image = Image.fromarray(rgb.clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(image).text((4, 4), "PHANTOM\n1960-01-01", "white")  # as real endoscopes do
    return np.asarray(image)
