version: 2
aliases:
  odd: odd
  odd.episodes: odd.episodes
  soft: soft
  soft.episodes: soft.episodes
  soft.safety: soft.safety
  soft.audit: soft.audit
  episodes: episodes
entries:
  odd:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/odd)}'
      chunks:
        frame: 256
      consolidated: true
      mask_and_scale: false
      decode_times: false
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
  soft:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/soft)}'
      chunks:
        frame: 256
      consolidated: true
      mask_and_scale: false
      decode_times: false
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
data:
  tabero-lake/odd:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/odd/20261225T203511Z-5125ca8d/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/odd.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/odd/20261225T203511Z-ea0a9716/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T203511Z-8a271c28/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T203511Z-8a271c28/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.safety:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T203511Z-2aef76e8/safety.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.audit:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T203512Z-1836855d/audit.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/_episodes/20261225T203511Z-8a271c28/episodes.parquet'
    metadata: {}
    user_parameters: {}
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 1
    commit: 7
    episodes:
      file: 20261225T203511Z-8a271c28/episodes.parquet
      checksum: bb51ff3a01c70b35f293bc9912009322
    collections:
      odd:
        versions:
        - number: 1
          id: 20261225T203511Z-2fd01de4
          created: '2026-12-25T20:35:11+00:00'
          episodes: 1
          frames: 3
        - number: 2
          id: 20261225T203511Z-5125ca8d
          created: '2026-12-25T20:35:11+00:00'
          episodes: 2
          frames: 5
        - number: 3
          id: 20261225T203511Z-ea0a9716
          created: '2026-12-25T20:35:11+00:00'
          episodes: 2
          frames: 5
        content: d9408d25c91114693d0b11732f3fae9b
        data: 20261225T203511Z-5125ca8d/data.zarr
        frame_chunk: 256
        results: {}
      soft:
        versions:
        - number: 1
          id: 20261225T203511Z-8a271c28
          created: '2026-12-25T20:35:11+00:00'
          episodes: 2
          frames: 13
        content: 0aee8dff1743f1dbfb3aab3d5af9f7f5
        data: 20261225T203511Z-8a271c28/data.zarr
        frame_chunk: 256
        results:
          peaks:
            file: 20261225T203511Z-2aef76e8/peaks.parquet
            checksum: 8c8a581f7bf97d57e6aa46aaa4b4c12c
          safety:
            file: 20261225T203511Z-2aef76e8/safety.parquet
            checksum: 312e6e558b6b5dace21fb010f08f9fce
          audit:
            file: 20261225T203512Z-1836855d/audit.parquet
            checksum: 216874d00d5cd8d52d50547543f743fc
    graphs: {}
