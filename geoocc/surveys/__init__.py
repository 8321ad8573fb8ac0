"""The long survey table and its readers."""

from geoocc.surveys.columns import column_values
from geoocc.surveys.read import read_species, read_surveys
from geoocc.surveys.surveys import Surveys
from geoocc.surveys.tables import read_table, write_table

__all__ = ["Surveys", "column_values", "read_species", "read_surveys", "read_table", "write_table"]
