"""Lists, reads and replaces files, on a disk or in a bucket."""
