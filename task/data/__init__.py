"""A site's data as a study reads it: records, units, arrays, and checks for its operator.

Everything here is exact, so none of it may leave a site except through a release.
"""
