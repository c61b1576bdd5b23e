"""What is kept on disk: the model file, and the names that older pickles use."""
