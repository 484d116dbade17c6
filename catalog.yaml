version: 2
aliases:
  sample: sample
  sample.episodes: sample.episodes
  sample.safety: sample.safety
  episodes: episodes
entries:
  sample:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/sample)}'
      chunks:
        frame: 256
      consolidated: true
      mask_and_scale: false
      decode_times: false
    output_instance: xarray:Dataset
    metadata:
      description: 3 episodes, 140 frames
      version: 1
    user_parameters: {}
  sample.episodes:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/sample.episodes)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Episode table of sample
    user_parameters: {}
  sample.safety:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/sample.safety)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Latest safety results of sample; empty for episodes added or changed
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
  tabero-lake/sample:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/sample/20261225T200156Z-d5919c13/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/sample.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/sample/20261225T200156Z-d5919c13/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/sample.safety:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/sample/20261225T200156Z-7707ddda/safety.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/_episodes/20261225T200156Z-d5919c13/episodes.parquet'
    metadata: {}
    user_parameters: {}
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 1
    commit: 3
    episodes:
      file: 20261225T200156Z-d5919c13/episodes.parquet
      checksum: 7a2a2d3dab861f6e9a48ee5e3abf6ca2
    collections:
      sample:
        versions:
        - number: 1
          id: 20261225T200156Z-d5919c13
          created: '2026-12-25T20:01:56+00:00'
          episodes: 3
          frames: 140
        content: f2704d6755633e92d5d774c10b44e4c2
        data: 20261225T200156Z-d5919c13/data.zarr
        frame_chunk: 256
        results:
          peaks:
            file: 20261225T200156Z-7707ddda/peaks.parquet
            checksum: 72dd750fa26923c403c89ebb773478d0
          safety:
            file: 20261225T200156Z-7707ddda/safety.parquet
            checksum: 10d6d78dc35f5781bef080ba5e29fdf3
    graphs: {}
