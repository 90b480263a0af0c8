"""`python -m tf_seg` is the `tf-seg` command."""

from tf_seg.cli import main

main()
