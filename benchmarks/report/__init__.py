"""From the sections' figures to the tables and the chart."""
