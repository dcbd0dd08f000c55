"""Self-contained HTML pages. Every value is escaped, and a page may load nothing from anywhere."""

import base64
import io

import jinja2
from PIL import Image

from flb_edge.runtime.explanation import percent

PHOTO_SIDE = 640


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = percent
    return environment.get_template(template).render(values)


def data_url(image: Image.Image, quality: int = 75) -> str:
    """Pixels only: a photo's EXIF, with its location, stays behind."""
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
