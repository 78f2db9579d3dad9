"""This package turns views into what people see: each analysis makes blocks, and pages arrange and render them."""
