"""What people see: summaries, trees, the views in notebooks, and progress bars."""
