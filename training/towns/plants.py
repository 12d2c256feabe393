"""Trees, shrubs and hedges."""

from training.towns.labels import VEGETATION
from training.towns.world import CONE_CROWN, HEDGE, PALM_CROWN, ROUND_CROWN, Frame, Material, World

WOOD = Material(VEGETATION)


class Flora:
    """The plants of one scene, which share a climate and a season."""

    def __init__(self, world: World, thick_crowns: float | None = None) -> None:
        self.world = world
        self.bare = world.choice([0, 0, 0.5, 0.95])  # the share of broadleaf trees without leaves
        self.conifers, self.palms = world.choice([0.03, 0.1, 0.3, 0.7]), world.choice([0, 0, 0, 0, 0.3])
        self.stopping = world.spread(0.17, 0.6)
        self.thick_crowns = thick_crowns or world.choice([0, 0.1, 0.3, 0.8])  # the share that stop most pulses

    def _foliage(self, fill: int) -> Material:
        world = self.world
        if fill == ROUND_CROWN and world.chance(self.bare):
            return Material(VEGETATION, fill, world.spread(0.15, 0.7), 0.15, world.uniform(0.1, 0.2), -0.6)
        if world.chance(self.thick_crowns):
            return Material(VEGETATION, fill, world.spread(2, 12), world.spread(0.02, 0.2), world.spread(0.5, 3), -1.8)
        stopping = self.stopping * world.uniform(0.7, 1.3)
        return Material(
            VEGETATION, fill, world.spread(0.7, 3), world.uniform(0.08, 0.2), stopping, world.uniform(-1, 0.5)
        )

    def tree(self, frame: Frame, height: float | None = None, foliage: Material | None = None) -> None:
        world = self.world
        if not world.is_free(frame):
            return
        plot, height = world.grounded(frame)._replace(heading=world.uniform(0, 6.3)), height or world.spread(3.5, 26)
        if not foliage:
            fill = (
                PALM_CROWN if world.chance(self.palms) else CONE_CROWN if world.chance(self.conifers) else ROUND_CROWN
            )
            foliage = self._foliage(fill)
        if foliage.fill == PALM_CROWN:
            height = min(height, 17)
            width, base = world.uniform(4, 8), max(height - world.uniform(2, 4), 0.5)
            foliage = foliage._replace(echoes=3, gaps=-9)
        elif foliage.fill == CONE_CROWN:
            width, base = 1 + height * world.uniform(0.2, 0.45), height * world.uniform(0.05, 0.4)
        else:
            width, base = 2 + height * world.uniform(0.35, 0.85), height * world.uniform(0.12, 0.45)
            for _ in range(world.choice([0, 0, 2, 4]) * (height > 8)):  # boughs make the crown lopsided
                bough, top = world.within(plot, 0.65 * width, 0.65 * width), height * world.uniform(0.6, 0.97)
                world.add(bough, 0.55 * width, 0.5 * width, top - 0.4 * height, top, foliage)
        world.add(plot, width, width * world.uniform(0.8, 1.1), base, height, foliage)
        world.add(plot, 0.1 + height / 50, 0.1 + height / 50, -1, (base + height) / 2, WOOD)

    def shrub(self, frame: Frame) -> None:
        world = self.world
        if world.is_free(frame):
            height = world.spread(0.7, 4)
            width = height * world.uniform(0.9, 2) + 0.5
            foliage = Material(
                VEGETATION, ROUND_CROWN, world.spread(1.5, 8), world.uniform(0.03, 0.2), self.stopping, -1
            )
            foliage = (
                foliage._replace(echoes=world.spread(5, 25), stopping=5, gaps=-9) if world.chance(0.3) else foliage
            )
            world.add(world.grounded(frame), width * world.uniform(1, 1.7), width, -0.3 * height, height, foliage)

    def hedge(self, frame: Frame, length: float) -> None:
        world = self.world
        foliage = Material(VEGETATION, HEDGE, world.spread(2, 14), world.spread(0.015, 0.2), self.stopping * 1.3, -1.6)
        if world.chance(0.5):  # evergreen and clipped, so that no pulse passes
            foliage = foliage._replace(echoes=world.spread(6, 30), stopping=5, gaps=-9)
        world.strip(frame, length, world.spread(0.6, 3.5), world.spread(1, 3.8), foliage)

    def rows(self, frame: Frame, length: float, width: float) -> None:
        """A vineyard, or an orchard."""
        world = self.world
        spacing, height = world.choice([(2.5, 1.8), (3.5, 3.0), (7.0, 5.0)])
        for i in range(int(width / spacing)):
            row = frame.at(0, (i + 0.5) * spacing - width / 2)
            if spacing < 5:
                world.strip(row, length, spacing / 4, height, Material(VEGETATION, HEDGE, 2, 0.12, self.stopping, -0.5))
            else:
                for j in range(int(length / spacing)):
                    self.tree(row.at((j + 0.5) * spacing - length / 2, 0), height * world.uniform(0.8, 1.2))

    def forest(self, frame: Frame, length: float, width: float) -> None:
        """A stand of trees. Some have a closed, smooth canopy that few pulses get through."""
        world = self.world
        height, closed = world.spread(5, 32), world.chance(0.4)
        canopy = Material(
            VEGETATION, ROUND_CROWN, world.spread(1, 4), world.uniform(0.03, 0.12), world.spread(0.2, 0.9), -1.5
        )
        spacing, uneven = (2 + height / 5) * world.uniform(0.8, 1.1 if closed else 1.6), world.uniform(0.05, 0.4)
        undergrowth = world.uniform(0, 1)
        for i in range(int(length / spacing) + 1):
            for j in range(int(width / spacing) + 1):
                spot = world.within(frame.at(i * spacing - length / 2, j * spacing - width / 2), spacing, spacing)
                self.tree(spot, height * (1 - world.uniform(0, uneven)), canopy if closed else None)
                if world.chance(undergrowth):
                    self.shrub(world.within(spot, spacing, spacing))
