version: 2
aliases:
  sample: sample
  sample.episodes: sample.episodes
  sample.safety: sample.safety
  episodes: episodes
entries:
  tabero-lake/sample:
    reader: intake.readers.readers:XArrayDatasetReader
    kwargs:
      args:
      - '{data(tabero-lake/sample.zarr)}'
      chunks: null
      consolidated: true
      cache: false
      mask_and_scale: false
      decode_times: false
    output_instance: xarray:Dataset
    metadata: {}
    user_parameters: {}
  sample:
    reader: intake.readers.convert:Pipeline
    kwargs:
      steps:
      - - '{data(tabero-lake/sample)}'
        - []
        - {}
      - - '{func(intake.readers.transform:Method)}'
        - []
        - method_name: chunk
          chunks:
            frame: 256
          token: sample/20261225T211510Z-dbeff071/data.zarr
      out_instances:
      - xarray:Dataset
      - xarray:Dataset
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
  tabero-lake/sample.zarr:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/sample/20261225T211510Z-dbeff071/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/sample.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/sample/20261225T211510Z-dbeff071/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/sample.safety:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/sample/20261225T211511Z-cad34776/safety.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/_episodes/20261225T211510Z-dbeff071/episodes.parquet'
    metadata: {}
    user_parameters: {}
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 1
    commit: 3
    episodes:
      file: 20261225T211510Z-dbeff071/episodes.parquet
      checksum: 7a2a2d3dab861f6e9a48ee5e3abf6ca2
    collections:
      sample:
        versions:
        - number: 1
          id: 20261225T211510Z-dbeff071
          created: '2026-12-25T21:15:11+00:00'
          episodes: 3
          frames: 140
        content: ff9a522a65fb0af9011a53b90a9a2e8e
        data: 20261225T211510Z-dbeff071/data.zarr
        chunks:
          frame: 256
        results:
          peaks:
            file: 20261225T211511Z-cad34776/peaks.parquet
            checksum: 1ea825e2a80145f0f23da4b33a2e83c0
          safety:
            file: 20261225T211511Z-cad34776/safety.parquet
            checksum: 7a28944c976179f982b42fdb021a3867
    graphs: {}
