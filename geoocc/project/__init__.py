"""The project file, and the work that each command does with files."""
