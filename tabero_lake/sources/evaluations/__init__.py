"""The output of policy evaluations, with a reader for each tool."""
