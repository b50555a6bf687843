"""The parts of office_month.py."""
