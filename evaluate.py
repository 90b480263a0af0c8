"""The same as `tf-seg evaluate`."""

import sys

from tf_seg.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
