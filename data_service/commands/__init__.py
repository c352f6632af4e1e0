"""The functions behind `python -m data_service`."""
