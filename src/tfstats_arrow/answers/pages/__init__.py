"""This package puts together the pages that a user is shown, from all the analyses."""
