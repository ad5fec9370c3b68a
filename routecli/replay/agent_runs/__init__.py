"""`--task-by`: group API calls into whole agent runs, and replay policies on those runs."""
