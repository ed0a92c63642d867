"""The question classifier of HCP-MIC, and the measurement of misread questions."""
