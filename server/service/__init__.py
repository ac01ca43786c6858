"""The long-running coordinator: its port for sites, enrolment, administration and run queue."""
