"""The same as `tf-seg train`."""

import sys

from tf_seg.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
