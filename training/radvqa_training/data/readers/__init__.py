"""One reader for each layout. `dataset.open_datasets` selects them by file name."""
