"""Write the synthetic workloads into a directory."""

import argparse
from pathlib import Path

from routecli.examples import DATASET_GENERATORS, write_dataset

parser = argparse.ArgumentParser("python -m routecli.examples", description=__doc__)
parser.add_argument("output_directory", type=Path)
arguments = parser.parse_args()
for name in DATASET_GENERATORS:
    print(write_dataset(name, arguments.output_directory))
