"""What was moved, and how."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.hosts.pool import Host

Route = Literal["present", "direct", "relay", "registry"]


@dataclass(frozen=True)
class Delivery:
    route: Route = "present"
    moved: int = 0
    """Bytes, over all attempts. For a registry, the unpacked size of the layers that the host lacked."""

    def then(self, route: Route, moved: int) -> "Delivery":
        return Delivery(route, self.moved + moved)


@dataclass(frozen=True)
class Shipment:
    name: str
    """An image's name on the source and on every target, or a folder's path on the source."""
    deliveries: dict[Host, Delivery]

    @property
    def moved(self) -> int:
        return sum(delivery.moved for delivery in self.deliveries.values())


def amount(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


def arrival(host: Host, what: str, delivery: Delivery) -> str:
    how = {"direct": "node to node", "registry": "through the registry"}.get(delivery.route, "over SSH")
    return f"{host}: received {what}, {amount(delivery.moved)} {how}"
