"""What the tasks share: files as text, model files, data sets, and the way that a model trains."""
