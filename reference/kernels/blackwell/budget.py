"""A memory's budget, item by item, so that a refusal can show what takes the room."""

from dataclasses import dataclass

from tiletwin.reference.base.errors import InvalidValueError


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a config asks of one memory: some items once, and some for every pipeline stage."""

    memory: str
    unit: str
    limit: int
    fixed: dict[str, int]
    per_stage: dict[str, int]

    def total(self, stages: int) -> int:
        return sum(self.items(stages).values())

    def items(self, stages: int) -> dict[str, int]:
        """Name everything that takes room."""
        staged = {
            f"{name}, {stages} × {size}": stages * size for name, size in self.per_stage.items()
        }
        return {name: size for name, size in (staged | self.fixed).items() if size}

    def max_stages(self) -> int:
        """Count the stages that fit. If a stage takes no room here, that is `limit` of them."""
        room, stage = self.limit - sum(self.fixed.values()), sum(self.per_stage.values())
        if room < 0:
            return 0
        return room // stage if stage else self.limit

    def check(self, stages: int, fix: str) -> None:
        """Refuse a number of stages that overflows."""
        if (total := self.total(stages)) > self.limit:
            lines = "".join(f"  {size:>7}  {name}\n" for name, size in self.items(stages).items())
            raise InvalidValueError(
                f"the config needs {total} {self.unit} of {self.memory}, "
                f"but a CTA has {self.limit}:\n{lines}{fix}"
            )
