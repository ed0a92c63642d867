"""One class for each task type. A bundle's manifest declares the tasks, and no code names one."""
