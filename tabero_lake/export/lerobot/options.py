"""The options of a LeRobot export."""

from dataclasses import dataclass

from tabero_lake.errors import UsageError
from tabero_lake.export.options import Options, check_choice


@dataclass(frozen=True, kw_only=True)
class LeRobotOptions(Options):
    cameras: tuple[str, ...] | bool
    codebase_version: str
    repo_id: str | None
    robot_type: str | None
    reencode: bool
    gripper_action: str | None
    flatten: bool | None
    libero_turn: bool
    tolerance_s: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("layout", self.layout, ("standard", "softvtbench"))
        check_choice("codebase version", self.codebase_version, ("v3.0", "v2.1"))
        check_choice("gripper action", self.gripper_action, ("measured", "binary"))
        if not 0 < self.tolerance_s <= 1:
            raise UsageError(f"--tolerance-s must be above 0 and at most 1; found {self.tolerance_s}")
        if self.layout == "standard" and self.gripper_action:
            raise UsageError("--gripper-action is for layout softvtbench; standard keeps the recorded action")
        if self.layout == "softvtbench" and (self.cameras is not True or self.image_size or self.reencode):
            raise UsageError(
                "layout softvtbench fixes its images, so it takes no --camera, --no-cameras, --image-size "
                "or --reencode"
            )

    @property
    def is_v2(self) -> bool:
        return self.codebase_version == "v2.1"
