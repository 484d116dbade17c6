version: 2
aliases:
  odd: odd
  odd.episodes: odd.episodes
  soft: soft
  soft.episodes: soft.episodes
  soft.safety: soft.safety
  soft.audit: soft.audit
  episodes: episodes
  graph.nodes: graph.nodes
  graph.edges: graph.edges
entries:
  tabero-lake/odd:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/odd.zarr)}'
      chunks: null
      consolidated: true
      cache: false
      mask_and_scale: false
      decode_times: false
    output_instance: xarray:Dataset
    metadata: {}
    user_parameters: {}
  odd:
    reader: intake.readers.convert:Pipeline
    kwargs:
      steps:
      - - '{data(tabero-lake/odd)}'
        - []
        - {}
      - - '{func(intake.readers.transform:Method)}'
        - []
        - method_name: chunk
          chunks:
            frame: 256
            episode: 1024
            long_row: 8192
          token: odd/20261225T211508Z-96041e9c/data.zarr
      out_instances:
      - xarray:Dataset
      - xarray:Dataset
    output_instance: xarray:Dataset
    metadata:
      description: 2 episodes, 5 frames
      version: 3
    user_parameters: {}
  odd.episodes:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/odd.episodes)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Episode table of odd
    user_parameters: {}
  tabero-lake/soft:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/soft.zarr)}'
      chunks: null
      consolidated: true
      cache: false
      mask_and_scale: false
      decode_times: false
    output_instance: xarray:Dataset
    metadata: {}
    user_parameters: {}
  soft:
    reader: intake.readers.convert:Pipeline
    kwargs:
      steps:
      - - '{data(tabero-lake/soft)}'
        - []
        - {}
      - - '{func(intake.readers.transform:Method)}'
        - []
        - method_name: chunk
          chunks:
            frame: 256
          token: soft/20261225T211509Z-2cececa1/data.zarr
      out_instances:
      - xarray:Dataset
      - xarray:Dataset
    output_instance: xarray:Dataset
    metadata:
      description: 2 episodes, 13 frames
      version: 1
    user_parameters: {}
  soft.episodes:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/soft.episodes)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Episode table of soft
    user_parameters: {}
  soft.safety:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/soft.safety)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Latest safety results of soft; empty for episodes added or changed
        since
    user_parameters: {}
  soft.audit:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/soft.audit)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Latest audit results of soft; empty for episodes added or changed
        since
    user_parameters: {}
  episodes:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/episodes)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Episodes of all collections
    user_parameters: {}
  graph.nodes:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/graph.nodes)}'
      chunks: {}
      consolidated: true
      cache: false
      mask_and_scale: false
      decode_times: false
    output_instance: xarray:Dataset
    metadata:
      description: Nodes of the graph of soft
      stale: false
    user_parameters: {}
  graph.edges:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/graph.edges)}'
      chunks: {}
      consolidated: true
      cache: false
      mask_and_scale: false
      decode_times: false
    output_instance: xarray:Dataset
    metadata:
      description: Edges of the graph of soft
      stale: false
    user_parameters: {}
data:
  tabero-lake/odd.zarr:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/odd/20261225T211508Z-96041e9c/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/odd.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/odd/20261225T211509Z-462d5671/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.zarr:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T211509Z-2cececa1/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T211509Z-2cececa1/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.safety:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T211509Z-c6cfd781/safety.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.audit:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T211509Z-dd6f1d4e/audit.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/_episodes/20261225T211509Z-2cececa1/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/graph.nodes:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/_graphs/graph/20261225T211509Z-3bbe2eae/nodes.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/graph.edges:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/_graphs/graph/20261225T211509Z-3bbe2eae/edges.zarr'
    metadata: {}
    user_parameters: {}
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 1
    commit: 8
    episodes:
      file: 20261225T211509Z-2cececa1/episodes.parquet
      checksum: bb51ff3a01c70b35f293bc9912009322
    collections:
      odd:
        versions:
        - number: 1
          id: 20261225T211507Z-2443ceb6
          created: '2026-12-25T21:15:08+00:00'
          episodes: 1
          frames: 3
        - number: 2
          id: 20261225T211508Z-96041e9c
          created: '2026-12-25T21:15:08+00:00'
          episodes: 2
          frames: 5
        - number: 3
          id: 20261225T211509Z-462d5671
          created: '2026-12-25T21:15:09+00:00'
          episodes: 2
          frames: 5
        content: 728e60470df44d5bb3f42a74b848b751
        data: 20261225T211508Z-96041e9c/data.zarr
        chunks:
          frame: 256
          episode: 1024
          long_row: 8192
        results: {}
      soft:
        versions:
        - number: 1
          id: 20261225T211509Z-2cececa1
          created: '2026-12-25T21:15:09+00:00'
          episodes: 2
          frames: 13
        content: 8645a2ab943c17cefa97bfdf49c2cb44
        data: 20261225T211509Z-2cececa1/data.zarr
        chunks:
          frame: 256
        results:
          peaks:
            file: 20261225T211509Z-c6cfd781/peaks.parquet
            checksum: d8a76290bbbd2509745cf6520709c791
          safety:
            file: 20261225T211509Z-c6cfd781/safety.parquet
            checksum: 504e2f661ed566d86a4638e72f3ff613
          audit:
            file: 20261225T211509Z-dd6f1d4e/audit.parquet
            checksum: 32b000a7afa5c8d26fc3c7d590f10415
    graphs:
      graph:
        id: 20261225T211509Z-3bbe2eae
        built_from:
          soft: 8645a2ab943c17cefa97bfdf49c2cb44
        summary:
          nodes: 4
          edges: 12
          demos: 2
          tasks: 1
