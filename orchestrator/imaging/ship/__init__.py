"""Put images, folders and models on hosts."""

from orchestrator.imaging.ship.folders import ship_folder
from orchestrator.imaging.ship.image_info import ImageInfo, inspect_image
from orchestrator.imaging.ship.images import ship_image
from orchestrator.imaging.ship.models import provide_models
from orchestrator.imaging.ship.shipment import Delivery, Shipment

__all__ = ["Delivery", "ImageInfo", "Shipment", "inspect_image", "provide_models", "ship_folder", "ship_image"]
