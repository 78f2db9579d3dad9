"""What an analysis shows: tables, figures, notes and findings."""
