"""The `Lake` methods that write datasets for trainers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tabero_lake.api.base import LakeBase, Names
from tabero_lake.files import PathLike

if TYPE_CHECKING:
    from tabero_lake.export.summary import ExportSummary


class ExportMethods(LakeBase):
    def export_lerobot(
        self,
        names: Names,
        out: PathLike,
        *,
        where: str | None = None,
        layout: str = "standard",
        codebase_version: str | None = None,
        fps: float | None = None,
        task: str | None = None,
        repo_id: str | None = None,
        robot_type: str | None = None,
        include: str | Iterable[str] = (),
        cameras: str | Iterable[str] | bool = True,
        image_size: int | tuple[int, int] | None = None,
        reencode: bool = False,
        vision_only: bool = False,
        gripper_action: str | None = None,
        align: str = "recorded",
        force: bool = False,
    ) -> ExportSummary:
        """Write these collections (None: all) as a LeRobot dataset in the folder `out`.

        `layout` is "standard" or "softvtbench". `codebase_version` is "v3.0" or "v2.1"; by default the
        first for "standard" and the second for "softvtbench". `fps` declares the rate, without resampling,
        and `task` is the instruction of episodes that have none. `include` adds fields, each as "FIELD" or
        "NAME=FIELD". `cameras` names the cameras to keep, or is False for none. `image_size` is a side, or
        (height, width). H.264 is copied where the readers allow it, unless `reencode` asks for fast random
        access. `vision_only` leaves out all that is tactile. `gripper_action` ("measured" or "binary") is
        for "softvtbench". `align="pre-action"` pairs an observation that was recorded after its action
        with the next action. `force` replaces an earlier LeRobot dataset, once the new one is complete.
        """
        from tabero_lake.export import options
        from tabero_lake.export.lerobot.job import export
        from tabero_lake.export.lerobot.options import LeRobotOptions
        from tabero_lake.export.staging import output_folder

        folder = output_folder(out, self.root)
        chosen = LeRobotOptions(
            layout=layout,
            codebase_version=codebase_version or ("v2.1" if layout == "softvtbench" else "v3.0"),
            fps=None if fps is None else float(fps),
            task=task,
            repo_id=repo_id,
            robot_type=robot_type,
            include=options.name_list(include),
            cameras=cameras if isinstance(cameras, bool) else options.name_list(cameras),
            image_size=options.image_size(image_size),
            reencode=reencode,
            vision_only=vision_only,
            gripper_action=gripper_action,
            align=align,
        )
        with self._repository.job() as job:
            return export(self._runner, job.select(names, where), folder, chosen, force)

    def export_rlds(
        self,
        names: Names,
        out: PathLike,
        *,
        where: str | None = None,
        layout: str = "standard",
        dataset_name: str | None = None,
        fps: float | None = None,
        task: str | None = None,
        state_encoding: str | None = None,
        action_encoding: str | None = None,
        action_source: str | None = None,
        include: str | Iterable[str] = (),
        cameras: Mapping[str, str | None] | bool = True,
        image_size: int | tuple[int, int] | None = None,
        drop_noops: bool = False,
        vision_only: bool = False,
        align: str = "recorded",
        force: bool = False,
    ) -> ExportSummary:
        """Write these collections (None: all) as an RLDS dataset in `out/dataset_name/1.0.0`.

        `layout` is "standard" or "libero". `dataset_name` defaults to the first collection's name.
        `state_encoding` is "pos_euler", "pos_quat", "joint" or "none", `action_encoding` "eef_pos" or
        "joint_pos", and `action_source` "commanded" or "achieved"; each defaults to the first that the
        recordings support. `cameras` maps slots ("primary", "secondary", "wrist", and each with "depth_" in
        front) to a camera's name or None; False leaves out all cameras. `drop_noops` drops steps that neither
        move nor change the gripper. The other options are those of `export_lerobot`.
        """
        from tabero_lake.export import options
        from tabero_lake.export.rlds.job import export
        from tabero_lake.export.rlds.options import RldsOptions
        from tabero_lake.export.staging import output_folder

        folder = output_folder(out, self.root)
        chosen = RldsOptions(
            layout=layout,
            dataset_name=dataset_name,
            fps=None if fps is None else float(fps),
            task=task,
            state_encoding=state_encoding,
            action_encoding=action_encoding,
            action_source=action_source,
            include=options.name_list(include),
            cameras=cameras if isinstance(cameras, bool) else dict(cameras),
            image_size=options.image_size(image_size),
            drop_noops=drop_noops,
            vision_only=vision_only,
            align=align,
        )
        with self._repository.job() as job:
            return export(self._runner, job.select(names, where), folder, chosen, force)
