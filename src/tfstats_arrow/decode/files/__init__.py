"""Files on a disk or in a bucket: listing, reading and replacing them."""
