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
      url: '{CATALOG_DIR}/lake/odd/20261225T200153Z-a74a2a87/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/odd.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/odd/20261225T200153Z-f0747c21/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft:
    datatype: intake.readers.datatypes:Zarr
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T200153Z-9b11a9b7/data.zarr'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T200153Z-9b11a9b7/episodes.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.safety:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T200153Z-5b6b2d2e/safety.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/soft.audit:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/soft/20261225T200154Z-b0175c74/audit.parquet'
    metadata: {}
    user_parameters: {}
  tabero-lake/episodes:
    datatype: intake.readers.datatypes:Parquet
    kwargs:
      url: '{CATALOG_DIR}/lake/_episodes/20261225T200153Z-9b11a9b7/episodes.parquet'
    metadata: {}
    user_parameters: {}
user_parameters: {}
metadata:
  tabero_lake:
    format_version: 1
    commit: 7
    episodes:
      file: 20261225T200153Z-9b11a9b7/episodes.parquet
      checksum: bb51ff3a01c70b35f293bc9912009322
    collections:
      odd:
        versions:
        - number: 1
          id: 20261225T200152Z-5062798f
          created: '2026-12-25T20:01:53+00:00'
          episodes: 1
          frames: 3
        - number: 2
          id: 20261225T200153Z-a74a2a87
          created: '2026-12-25T20:01:53+00:00'
          episodes: 2
          frames: 5
        - number: 3
          id: 20261225T200153Z-f0747c21
          created: '2026-12-25T20:01:53+00:00'
          episodes: 2
          frames: 5
        content: da77e27e228978d7d02bb4604346714a
        data: 20261225T200153Z-a74a2a87/data.zarr
        frame_chunk: 256
        results: {}
      soft:
        versions:
        - number: 1
          id: 20261225T200153Z-9b11a9b7
          created: '2026-12-25T20:01:53+00:00'
          episodes: 2
          frames: 13
        content: 131aac4ee98310598b1ae3da991e89ec
        data: 20261225T200153Z-9b11a9b7/data.zarr
        frame_chunk: 256
        results:
          peaks:
            file: 20261225T200153Z-5b6b2d2e/peaks.parquet
            checksum: 710668ec1187dd304432f7065323f5fa
          safety:
            file: 20261225T200153Z-5b6b2d2e/safety.parquet
            checksum: 4ef8bb607b14ac62c4ca3da186bbcf12
          audit:
            file: 20261225T200154Z-b0175c74/audit.parquet
            checksum: 8804268fc909eb8c86ac10826d5fb328
    graphs: {}
