"""The asset graph. An asset reads its batch, calls the pipeline, and reports counts."""
