version: 2
aliases:
  # Each commit writes these lines anew. Checksum: 9a2105cb4a5c9e025f7c41044889e2cd
  "arm": "arm"
  "arm.episodes": "arm.episodes"
  "early.episodes": "early.episodes"
  "touch.rollouts": "touch.rollouts"
  "episodes": "episodes"
  "graph.nodes": "graph.nodes"
  "graph.edges": "graph.edges"
  # Add your own below.
entries:
  # Each commit writes these lines anew. Checksum: e2f2b57dd38c809133c7f9191292474d
  "arm.direct": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [[&lake5 "{func(intake.readers.readers:XArrayDatasetReader)}", ["{data(tabero-lake/arm.direct)}"], &lake0 {"chunks": null, "consolidated": true, "cache": false, "mask_and_scale": false, "decode_times": false}]], "out_instances": ["xarray:Dataset"]}, "output_instance": "xarray:Dataset", "metadata": {}, "user_parameters": {}}
  "tabero-lake/arm.chunked": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [["{data(arm.direct)}", [], {}], &lake2 [&lake6 "{func(intake.readers.transform:Method)}", [], {"method_name": "reset_coords", "drop": true}], [*lake6, [], {"method_name": "chunk", "chunks": {"frame": 256}, "token": "arm/20270102T081811Z-527a0f6f/data.zarr"}], &lake1 [*lake6, [], {"method_name": "drop_encoding"}]], "out_instances": ["xarray:Dataset", "xarray:Dataset", "xarray:Dataset", "xarray:Dataset"]}, "output_instance": "xarray:Dataset", "metadata": {}, "user_parameters": {}}
  "arm": {"reader": "intake.readers.convert:Pipeline", "kwargs": {"steps": [[*lake5, ["{data(tabero-lake/arm.direct)}"], *lake0], [*lake6, [], {"method_name": "assign", "variables": "{data(tabero-lake/arm.chunked)}"}]], "out_instances": &lake3 ["xarray:Dataset", "xarray:Dataset"]}, "output_instance": "xarray:Dataset", "metadata": {"description": "3 episodes, 36 frames", "version": 1}, "user_parameters": {}}
  "arm.episodes": {"reader": "intake.readers.readers:PandasParquet", "kwargs": {"args": ["{data(tabero-lake/arm.episodes)}"]}, "output_instance": "pandas:DataFrame", "metadata": {"description": "Episode table of arm"}, "user_parameters": {}}
  "early.episodes": {"reader": "intake.readers.readers:PandasParquet", "kwargs": {"args": ["{data(tabero-lake/early.episodes)}"]}, "output_instance": "pandas:DataFrame", "metadata": {"description": "Frozen set of 2 episodes of arm"}, "user_parameters": {}}
  "touch.rollouts": {"reader": "intake.readers.readers:PandasParquet", "kwargs": {"args": ["{data(tabero-lake/touch.rollouts)}"]}, "output_instance": "pandas:DataFrame", "metadata": {"description": "Rollouts of the run touch"}, "user_parameters": {}}
  "episodes": {"reader": "intake.readers.readers:PandasParquet", "kwargs": {"args": ["{data(tabero-lake/episodes)}"]}, "output_instance": "pandas:DataFrame", "metadata": {"description": "Episodes of all collections"}, "user_parameters": {}}
  "graph.nodes": {"reader": "intake.readers.readers:XArrayDatasetReader", "kwargs": {"args": ["{data(tabero-lake/graph.nodes)}"], "chunks": {}, "consolidated": true, "cache": false, "mask_and_scale": false, "decode_times": false}, "output_instance": "xarray:Dataset", "metadata": {"description": "Nodes of the graph of arm", "stale": false}, "user_parameters": {}}
  "graph.edges": {"reader": "intake.readers.readers:XArrayDatasetReader", "kwargs": {"args": ["{data(tabero-lake/graph.edges)}"], "chunks": {}, "consolidated": true, "cache": false, "mask_and_scale": false, "decode_times": false}, "output_instance": "xarray:Dataset", "metadata": {"description": "Edges of the graph of arm", "stale": false}, "user_parameters": {}}
  # Add your own below.
data:
  # Each commit writes these lines anew. Checksum: bd2faa1eb91b4f5f74e1d9f1836bee24
  "tabero-lake/arm.direct": {"datatype": "intake.readers.datatypes:Zarr", "kwargs": {"url": "{CATALOG_DIR}/lake/arm/20270102T081811Z-527a0f6f/data.zarr"}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/arm.episodes": {"datatype": "intake.readers.datatypes:Parquet", "kwargs": {"url": "{CATALOG_DIR}/lake/arm/20270102T081811Z-527a0f6f/episodes.parquet"}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/early.episodes": {"datatype": "intake.readers.datatypes:Parquet", "kwargs": {"url": "{CATALOG_DIR}/lake/_sets/early/20270102T081811Z-d524ee4c/episodes.parquet"}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/touch.rollouts": {"datatype": "intake.readers.datatypes:Parquet", "kwargs": {"url": "{CATALOG_DIR}/lake/_runs/touch/20270102T081811Z-5c746661/rollouts.parquet"}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/episodes": {"datatype": "intake.readers.datatypes:Parquet", "kwargs": {"url": "{CATALOG_DIR}/lake/_episodes/20270102T081811Z-527a0f6f/episodes.parquet"}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/graph.nodes": {"datatype": "intake.readers.datatypes:Zarr", "kwargs": {"url": "{CATALOG_DIR}/lake/_graphs/graph/20270102T081811Z-081e9eb7/nodes.zarr"}, "metadata": {}, "user_parameters": {}}
  "tabero-lake/graph.edges": {"datatype": "intake.readers.datatypes:Zarr", "kwargs": {"url": "{CATALOG_DIR}/lake/_graphs/graph/20270102T081811Z-081e9eb7/edges.zarr"}, "metadata": {}, "user_parameters": {}}
  # Add your own below.
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 2
    commit: 4
    state: '{"format_version":2,"commit":4,"episodes":{"file":"20270102T081811Z-527a0f6f/episodes.parquet","checksum":"2b20ea9efa893c8af3463ef2b8f107bb"},"collections":{"arm":{"versions":[{"number":1,"id":"20270102T081811Z-527a0f6f","created":"2027-01-02T08:18:11+00:00","episodes":3,"frames":36,"rules":1,"bytes":29017}],"content":"f5d7140b6f906269d72f331a168bbeb0","data":"20270102T081811Z-527a0f6f/data.zarr","chunks":{"frame":256},"results":{}}},"graphs":{"graph":{"id":"20270102T081811Z-081e9eb7","built_from":{"arm":"f5d7140b6f906269d72f331a168bbeb0"},"summary":{"nodes":9,"edges":72,"demos":3,"tasks":1}}},"sets":{"early":{"table":{"file":"20270102T081811Z-d524ee4c/episodes.parquet","checksum":"7b21dcdc534300d26bad177c6e484772","about":{"from":["arm"],"where":null}},"pins":{"arm":{"version":{"number":1,"id":"20270102T081811Z-527a0f6f","created":"2027-01-02T08:18:11+00:00","episodes":3,"frames":36,"rules":1,"bytes":29017},"results":{},"current":true}},"created":"2027-01-02T08:18:11+00:00","episodes":2,"frames":24}},"runs":{"touch":{"file":"20270102T081811Z-5c746661/rollouts.parquet","checksum":"7acdec55dbaf1d7880900cf9337aa362","holds":["20270102T081811Z-5c746661/attempts.json.gz"],"about":{"episodes":2,"attempts":"a7f881c7ac2146bb5fd284c7e44888ca","problems":{}}}},"lineage":["c7c7876f","cc30c9ef","00d6243c","c73d166c"]}'
