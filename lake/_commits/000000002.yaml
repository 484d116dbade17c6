version: 2
aliases:
  sample: sample
  sample.episodes: sample.episodes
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
      url: '{CATALOG_DIR}/lake/sample/20261225T203512Z-af4fbb29/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/sample.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/sample/20261225T203512Z-af4fbb29/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/_episodes/20261225T203512Z-af4fbb29/episodes.parquet'
    metadata: {}
    user_parameters: {}
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 1
    commit: 2
    episodes:
      file: 20261225T203512Z-af4fbb29/episodes.parquet
      checksum: 7a2a2d3dab861f6e9a48ee5e3abf6ca2
    collections:
      sample:
        versions:
        - number: 1
          id: 20261225T203512Z-af4fbb29
          created: '2026-12-25T20:35:12+00:00'
          episodes: 3
          frames: 140
        content: dd36ca381bc93051de8274dfe01397cd
        data: 20261225T203512Z-af4fbb29/data.zarr
        frame_chunk: 256
        results:
          peaks:
            file: 20261225T203512Z-2fd79af2/peaks.parquet
            checksum: ed3af20b055557d90ab77546f910c294
    graphs: {}
