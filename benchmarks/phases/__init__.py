"""Where a caption's time goes, beside the least that the machine allows."""
