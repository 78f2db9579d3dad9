"""This package has the blocks that an analysis shows: tables, figures, notes and findings."""
