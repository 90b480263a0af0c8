"""The trainer, its records, and tuning."""
