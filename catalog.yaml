version: 2
aliases:
  # Each commit writes these lines anew. Checksum: da3057ad9f330fb62c72cae340b74544
  "sample": "sample"
  "sample.direct": "sample.direct"
  "sample.episodes": "sample.episodes"
  "sample.safety": "sample.safety"
  "episodes": "episodes"
  # Add your own below.
entries:
  # Each commit writes these lines anew. Checksum: fc7ed58a9d2dc7d3fa88bc5f2a1cb3e5
  "sample": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [[&lake5 "{func(intake.readers.readers:XArrayDatasetReader)}", ["{data(tabero-lake/sample.direct)}"], &lake0 {"chunks": null, "consolidated": true, "cache": false, "mask_and_scale": false, "decode_times": false}], [&lake6 "{func(intake.readers.transform:Method)}", [], {"method_name": "assign", "variables": "{data(tabero-lake/sample.chunked)}"}]], "out_instances": &lake3 ["xarray:Dataset", "xarray:Dataset"]}, "output_instance": "xarray:Dataset", "metadata": {"description": "3 episodes, 140 frames", "version": 1}, "user_parameters": {}}
  "sample.direct": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [[*lake5, ["{data(tabero-lake/sample.direct)}"], *lake0]], "out_instances": ["xarray:Dataset"]}, "output_instance": "xarray:Dataset", "metadata": {"description": "sample without Dask"}, "user_parameters": {}}
  "tabero-lake/sample.chunked": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [["{data(sample.direct)}", [], {}], &lake2 ["{func(intake.readers.transform:Method)}", [], {"method_name": "reset_coords", "drop": true}], [*lake6, [], {"method_name": "chunk", "chunks": {"frame": 256}, "token": "sample/20261225T211510Z-dbeff071/data.zarr"}], &lake1 ["{func(intake.readers.transform:Method)}", [], {"method_name": "drop_encoding"}]], "out_instances": ["xarray:Dataset", "xarray:Dataset", "xarray:Dataset", "xarray:Dataset"]}, "output_instance": "xarray:Dataset", "metadata": {}, "user_parameters": {}}
  "sample.episodes": {"reader": "intake.readers.readers:PandasParquet", "kwargs": {"args": ["{data(tabero-lake/sample.episodes)}"]}, "output_instance": "pandas:DataFrame", "metadata": {"description": "Episodes of sample, with their labels and results"}, "user_parameters": {}}
  "sample.safety": {"reader": "intake.readers.readers:PandasParquet", "kwargs": {"args": ["{data(tabero-lake/sample.safety)}"]}, "output_instance": "pandas:DataFrame", "metadata": {"description": "Latest safety results of sample; empty for episodes added or changed since"}, "user_parameters": {}}
  "tabero-lake/episodes": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [["{func(builtins:dict)}", [], {"0": "{data(sample.episodes)}"}], ["{func(intake.readers.convert:GenericFunc)}", [], {"func": "{func(pandas:concat)}", "ignore_index": true}]], "out_instances": ["pandas:DataFrame", "pandas:DataFrame"]}, "output_instance": "pandas:DataFrame", "metadata": {}, "user_parameters": {}}
  "episodes": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [["{data(tabero-lake/episodes)}", [], {}]], "out_instances": ["pandas:DataFrame"]}, "output_instance": "pandas:DataFrame", "metadata": {"description": "Episodes of all collections"}, "user_parameters": {}}
  # Add your own below.
data:
  # Each commit writes these lines anew. Checksum: dd76642123d6bfe0d8545300a982226e
  "tabero-lake/sample.direct": {"datatype": "intake.readers.datatypes:Zarr", "kwargs": {"url": "reference://::{CATALOG_DIR}/lake/sample/20261225T211510Z-dbeff071/data.zarr.refs.json.gz", "storage_options": {"template_overrides": {"root": "{CATALOG_DIR}/lake/sample"}, "ref_storage_args": {"compression": "gzip"}, "remote_options": {"asynchronous": true}}}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/sample.episodes": {"datatype": "intake.readers.datatypes:Parquet", "kwargs": {"url": "{CATALOG_DIR}/lake/sample/20270102T081923Z-503d75c0/shown.episodes.parquet"}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/sample.safety": {"datatype": "intake.readers.datatypes:Parquet", "kwargs": {"url": "{CATALOG_DIR}/lake/sample/20261225T211511Z-cad34776/safety.parquet"}, "metadata": {}, "user_parameters": {}}
  # Add your own below.
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 3
    commit: 5
    state: '{"format_version":3,"commit":5,"collections":{"sample":{"versions":[{"number":1,"id":"20261225T211510Z-dbeff071","created":"2026-12-25T21:15:11+00:00","episodes":3,"frames":140,"rules":1,"home":"20270102T081923Z-503d75c0/reread-1"}],"content":"ff9a522a65fb0af9011a53b90a9a2e8e","data":"20261225T211510Z-dbeff071/data.zarr","chunks":{"frame":256},"results":{"peaks":{"file":"20261225T211511Z-cad34776/peaks.parquet","checksum":"1ea825e2a80145f0f23da4b33a2e83c0"},"safety":{"file":"20261225T211511Z-cad34776/safety.parquet","checksum":"7a28944c976179f982b42fdb021a3867"}},"shown":{"file":"20270102T081923Z-503d75c0/shown.episodes.parquet","checksum":"47dfb12dc147fe40d576c2dc69026be1","about":{"columns":["demo_id","failure_reason","metadata_json","attr_num_frames","num_samples","original_demo_id","soft_task_kind","source_hdf5","synthetic","task","task_suite","safe","safe_success","safety_reason","peak_frame","safety_rule","threshold_max","threshold_rms","thresholds","thresholds_method","tau","asset","d_peak","fem_max_peak","fem_rms_peak","bbox_delta_peak","marker_displacement_peak","contact_frames","squeeze_mean","squeeze_p95","squeeze_top5","applied_force_mean","applied_force_p95","applied_force_top5"],"kinds":"iOOiiiOObOObbOiOffOOfOfffffiffffff"}}}},"lineage":["a3d7cf9b","1d35de5d"]}'
