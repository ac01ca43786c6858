"""What a run leaves: its record, its folder and its report. All of it is safe to publish."""
