"""Any file -> upright RGB frames."""
