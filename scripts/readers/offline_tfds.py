"""TensorFlow Datasets with its look-ups on the network turned off."""

import tensorflow_datasets as tfds
from tensorflow_datasets.core import visibility
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True
visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
tfds.disable_progress_bar()
