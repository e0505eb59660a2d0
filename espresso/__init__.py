"""A partitioned document database whose change stream is as trustworthy as its data."""
