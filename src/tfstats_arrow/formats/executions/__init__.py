"""The code that traces and profiles share: clocks, labels, device names and launches."""
