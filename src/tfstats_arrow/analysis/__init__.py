"""What SQL does badly."""
