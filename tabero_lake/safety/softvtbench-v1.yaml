# The per-asset thresholds that the SoftVTBench authors published for version 1 of their benchmark
# (arXiv:2607.04234, github.com/TuojingAI/SoftVTBench, Apache-2.0). Each is half the largest peak
# deformation of the asset's stable compression trials, in percent of its bounding-box diagonal.
metric_id: fem_rms_rigid_aligned_bbox_pct_v1
calibration: {method: compression_sweep}
thresholds:
  soft_pastry001: 0.44692
  soft_pastry002: 1.179545
  soft_pastry003: 0.334214
  soft_pastry005: 0.813198
  soft_pastry008: 0.433487
  soft_pastry010: 0.611579
  soft_pastry011: 0.846965
  soft_stw_cube_hq: 1.787479
  soft_stw_cylinder_hq: 1.348635
  soft_stw_sphere_hq: 0.375804
# Version 0.2 of the dataset brings one more object, whose card gives it a threshold of the same kind.
added:
  soft_stw_cuboid_hq: 1.849423
