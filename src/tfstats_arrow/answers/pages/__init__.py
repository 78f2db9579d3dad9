"""What a user is shown, put together from all the analyses."""
