version: 2
aliases:
  rec: rec
  rec.episodes: rec.episodes
  rec.audit: rec.audit
  episodes: episodes
entries:
  tabero-lake/rec:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/rec.zarr)}'
      chunks: null
      consolidated: true
      cache: false
      mask_and_scale: false
      decode_times: false
    output_instance: xarray:Dataset
    metadata: {}
    user_parameters: {}
  rec:
    reader: intake.readers.convert:Pipeline
    kwargs:
      steps:
      - - '{data(tabero-lake/rec)}'
        - []
        - {}
      - - '{func(intake.readers.transform:Method)}'
        - []
        - method_name: chunk
          chunks:
            frame: 256
          token: rec/20261226T082707Z-cf7cb7ba/data.zarr
      out_instances:
      - xarray:Dataset
      - xarray:Dataset
    output_instance: xarray:Dataset
    metadata:
      description: 3 episodes, 27 frames
      version: 1
    user_parameters: {}
  rec.episodes:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/rec.episodes)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Episode table of rec
    user_parameters: {}
  rec.audit:
    reader: intake.readers.readers:PandasParquet
    kwargs:
      args:
      - '{data(tabero-lake/rec.audit)}'
    output_instance: pandas:DataFrame
    metadata:
      description: Latest audit results of rec; empty for episodes added or changed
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
  tabero-lake/rec.zarr:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/rec/20261226T082707Z-cf7cb7ba/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/rec.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/rec/20261226T082707Z-cf7cb7ba/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/rec.audit:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/rec/20261226T082710Z-91cd35d3/audit.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/_episodes/20261226T082707Z-cf7cb7ba/episodes.parquet'
    metadata: {}
    user_parameters: {}
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 1
    commit: 2
    episodes:
      file: 20261226T082707Z-cf7cb7ba/episodes.parquet
      checksum: d5384a31a263726f6fcd41687327f0f6
    collections:
      rec:
        versions:
        - number: 1
          id: 20261226T082707Z-cf7cb7ba
          created: '2026-12-26T08:27:09+00:00'
          episodes: 3
          frames: 27
        content: 2b4f5825365613f67e78d7ea96db92e6
        data: 20261226T082707Z-cf7cb7ba/data.zarr
        chunks:
          frame: 256
        results:
          audit:
            file: 20261226T082710Z-91cd35d3/audit.parquet
            checksum: 4c4c8e98f0e52fe488797bf6697c94f1
    graphs: {}
