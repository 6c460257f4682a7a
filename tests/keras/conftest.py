collect_ignore = ["programs"]  # They are scripts, which test_keras_programs.py runs.
