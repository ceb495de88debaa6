"""Put images, folders and models on hosts."""

from orchestrator.imaging.ship.image_info import ImageInfo, inspect_image
from orchestrator.imaging.ship.images import ship_image
from orchestrator.imaging.ship.models import provide_models

__all__ = ["ImageInfo", "inspect_image", "provide_models", "ship_image"]
